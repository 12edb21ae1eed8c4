/* With `fuse_conv_bias=1`, ORT clears a convolution's output on the default stream, which does not wait for its own.
 * Only slow plan building hides that race, so the clearing waits for the execution, which names the stream.
 *
 * ORT calls cudaMemset for other things too. A call is a convolution's if it comes between building a fused plan and
 * running it, and has the size of that plan's output. So is every later call from that place in the provider. */

int cudaMemset(void *address, int value, size_t bytes);
int cudaMemsetAsync(void *address, int value, size_t bytes, void *stream);

enum { MOST_CALLERS = 64, CLEARING_FAILED = 5003 }; /* cuDNN's status for an error of CUDA's runtime. */

static void *clearing_callers[MOST_CALLERS];

static __thread struct {
  size_t expected; /* The `fused_elements` of a plan that has been built, and has not run yet. */
  int confirmed;   /* The arguments of the coming execution have `address` as both addend and output. */
  void *caller, *address;
  size_t bytes;
} clearing;

/* The elements of the output of a graph's pointwise operations. 0 if it has none. */
static size_t fused_elements(const struct proxy *proxy) {
  size_t elements = 0;
  EACH_ENTRY(entry, proxy) {
    int name = entry->attribute;
    for (int i = 0; name == TENSOR_DIMENSIONS && entry->type == TYPE_INT64 && i < entry->count; i++)
      elements = (i ? elements : 1) * ((const uint64_t *)(entry + 1))[i];
    if (name == HEURISTIC_GRAPH || name == GRAPH_OPERATIONS || name == POINTWISE_OUTPUT)
      for (int i = 0; !elements && i < parts(entry); i++) elements = fused_elements(part(entry, i));
  }
  return elements;
}

static int is_size_of(size_t elements, size_t bytes) {
  return elements && (bytes == 2 * elements || bytes == 4 * elements || bytes == 8 * elements);
}

static int is_known_caller(void *caller, int learn) {
  for (int i = 0; i < MOST_CALLERS; i++) {
    void **slot = &clearing_callers[i], *known = __atomic_load_n(slot, __ATOMIC_RELAXED);
    if (!known && !learn) return 0;
    if (!known && __atomic_compare_exchange_n(slot, &known, caller, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) return 1;
    if (known == caller) return 1;
  }
  return 0;
}

static int clear_now_or_later(void *caller, void *address, int value, size_t bytes) {
  int later = !value && (is_size_of(clearing.expected, bytes) || is_known_caller(caller, 0));
  clearing.expected = 0;
  if (!later) return cudaMemset(address, value, bytes);
  clearing.confirmed = 0;
  clearing.caller = caller;
  clearing.address = address;
  clearing.bytes = bytes;
  return 0;
}

/* From 1.32 Conv clears on its own stream, so no cudaMemset is to come. */
static void note_clearing_on_a_stream(void *address) {
  clearing.expected = 0;
  if (address == clearing.address) clearing.address = NULL;
}

static void note_arguments(void *const *pointers, int64_t count) {
  int uses = 0;
  for (int64_t i = 0; clearing.address && i < count; i++) uses += pointers[i] == clearing.address;
  clearing.confirmed = uses > 1;
}

/* If the node failed in between, this execution is another's, and so may the memory be. `plan` is NULL if forwarded. */
static int clear_before_execution(void *handle, const struct plan *plan) {
  void *address = clearing.confirmed ? clearing.address : NULL, *stream;
  clearing.expected = 0;
  clearing.confirmed = 0;
  clearing.address = NULL;
  if (!address || (plan && !fused_elements(plan->heuristic))) return OK;
  is_known_caller(clearing.caller, 1);
  int status = cudnn.get_stream(handle, &stream);
  return status == OK && cudaMemsetAsync(address, 0, clearing.bytes, stream) ? CLEARING_FAILED : status;
}
