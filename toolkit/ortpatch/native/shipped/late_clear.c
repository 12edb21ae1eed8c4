#include "shipped/late_clear.h"

#include "shipped/backend.h"

int cudaMemset(void *address, int value, size_t bytes);
int cudaMemsetAsync(void *address, int value, size_t bytes, void *stream);

enum { MOST_CALLERS = 64, CLEARING_FAILED = 5003 }; /* cuDNN's status for an error of CUDA's runtime. */

static void *clearing_callers[MOST_CALLERS];

static __thread struct {
  size_t expected; /* The elements of the output of a fused plan that has been built, and has not run yet. */
  int confirmed;   /* The arguments of the coming execution have `address` as both addend and output. */
  void *caller, *address;
  size_t bytes;
} clearing;

static int is_size_of(size_t elements, size_t bytes) {
  return elements && (bytes == 2 * elements || bytes == 4 * elements || bytes == 8 * elements);
}

static int is_known_caller(void *caller, int learn) {
  for (int i = 0; i < MOST_CALLERS; i++) {
    void **slot = &clearing_callers[i], *known = __atomic_load_n(slot, __ATOMIC_RELAXED);
    if (!known && !learn) return 0;
    if (!known && __atomic_compare_exchange_n(slot, &known, caller, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
      return 1;
    if (known == caller) return 1;
  }
  return 0;
}

void late_clear_expect(size_t elements) { clearing.expected = elements; }

int late_clear_now_or_later(void *caller, void *address, int value, size_t bytes) {
  int later = !value && (is_size_of(clearing.expected, bytes) || is_known_caller(caller, 0));
  clearing.expected = 0;
  if (!later) return cudaMemset(address, value, bytes);
  clearing.confirmed = 0;
  clearing.caller = caller;
  clearing.address = address;
  clearing.bytes = bytes;
  return 0;
}

int late_clear_on_stream(void *address, int value, size_t bytes, void *stream) {
  clearing.expected = 0;
  if (address == clearing.address) clearing.address = NULL;
  return cudaMemsetAsync(address, value, bytes, stream);
}

void late_clear_note_arguments(void *const *pointers, int64_t count) {
  int uses = 0;
  for (int64_t i = 0; clearing.address && i < count; i++) uses += pointers[i] == clearing.address;
  clearing.confirmed = uses > 1;
}

int late_clear_before_execution(void *handle, bool may_be_fused) {
  void *address = clearing.confirmed ? clearing.address : NULL, *stream;
  clearing.expected = 0;
  clearing.confirmed = 0;
  clearing.address = NULL;
  if (!address || !may_be_fused) return OK;
  is_known_caller(clearing.caller, 1);
  int status = cudnn.get_stream(handle, &stream);
  return status == OK && cudaMemsetAsync(address, 0, clearing.bytes, stream) ? CLEARING_FAILED : status;
}
