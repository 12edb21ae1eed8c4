/* With `fuse_conv_bias=1`, ORT clears a convolution's output on the default stream, which does not wait for its own.
 * Only slow plan building hides that race, so the clearing is moved to the convolution's stream.
 *
 * ORT calls cudaMemset for other things too. A call that comes between building a fused plan and running it is a
 * convolution's, and so is every later call from that place in the provider. Such a call waits for the execution,
 * which names the stream. */

int cudaMemset(void *address, int value, size_t bytes);
int cudaMemsetAsync(void *address, int value, size_t bytes, void *stream);

enum { MOST_CALLERS = 64, CLEARING_FAILED = 5003 }; /* cuDNN's status for an error of CUDA's runtime. */

static void *clearing_callers[MOST_CALLERS];

static __thread struct {
  int expected;  /* A fused plan has been built, and has not run yet. */
  int confirmed; /* The arguments of the coming execution have `address` as both addend and output. */
  void *address;
  size_t bytes;
} clearing;

static int clears_for_a_convolution(void *caller) {
  for (int i = 0; i < MOST_CALLERS; i++) {
    void *known = __atomic_load_n(&clearing_callers[i], __ATOMIC_RELAXED);
    if (!known && !clearing.expected) return 0;
    if (!known && __atomic_compare_exchange_n(&clearing_callers[i], &known, caller, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
      return 1;
    if (known == caller) return 1;
  }
  return 0;
}

static int clear_now_or_later(void *caller, void *address, int value, size_t bytes) {
  int later = !value && clears_for_a_convolution(caller);
  clearing.expected = 0;
  if (!later) return cudaMemset(address, value, bytes);
  clearing.confirmed = 0;
  clearing.address = address;
  clearing.bytes = bytes;
  return 0;
}

/* From 1.32 Conv clears on its own stream, so no cudaMemset is to come. */
static void note_clearing_on_a_stream(void *address) {
  clearing.expected = 0;
  if (address == clearing.address) clearing.address = NULL;
}

/* If the node failed in between, its memory may now be another's, and must be left alone. */
static void note_arguments(void *const *pointers, int64_t count) {
  int uses = 0;
  for (int64_t i = 0; clearing.address && i < count; i++) uses += pointers[i] == clearing.address;
  clearing.confirmed = uses > 1;
}

static int clear_before_execution(void *handle) {
  void *address = clearing.confirmed ? clearing.address : NULL, *stream;
  clearing.expected = clearing.confirmed = 0;
  clearing.address = NULL;
  if (!address) return OK;
  int status = cudnn.get_stream(handle, &stream);
  return status == OK && cudaMemsetAsync(address, 0, clearing.bytes, stream) ? CLEARING_FAILED : status;
}
