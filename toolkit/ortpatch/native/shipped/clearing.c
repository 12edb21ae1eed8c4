#include "shipped/clearing.h"

#include <stdbool.h>

#include "shipped/backend.h"
#include "shipped/plan_cache.h"
#include "shipped/runtime.h"

static bool has_fused_plan;

static __thread struct uncaptured {
  void *address;
  int value;
  size_t bytes;
} uncaptured;

static int is_captured(void *handle) {
  void *stream;
  int capturing = 0;
  return cudnn.get_stream(handle, &stream) == OK && !cudaStreamIsCapturing(stream, &capturing) && capturing;
}

static int wait_for(void *handle) {
  void *stream;
  return cudnn.get_stream(handle, &stream) == OK ? cudaStreamSynchronize(stream) : 0;
}

void clearing_note_fused_plan(void) { __atomic_store_n(&has_fused_plan, true, __ATOMIC_RELAXED); }

int clearing_memset(void *address, int value, size_t bytes) {
  if (!__atomic_load_n(&has_fused_plan, __ATOMIC_RELAXED)) return cudaMemset(address, value, bytes);
  if (plan_cache_visit_handles(is_captured)) {
    uncaptured = (struct uncaptured){address, value, bytes};
    return cudaMemset(address, value, bytes);
  }
  int status = plan_cache_visit_handles(wait_for);
  if (!status) status = cudaMemset(address, value, bytes);
  return status ? status : cudaStreamSynchronize(NULL);
}

void clearing_note_arguments(void *const *pointers, int64_t count) {
  int uses = 0;
  for (int64_t i = 0; uncaptured.address && i < count; i++) uses += pointers[i] == uncaptured.address;
  if (uses < 2) uncaptured.address = NULL;
}

int clearing_repeat_if_captured(void *handle) {
  struct uncaptured last = uncaptured;
  uncaptured.address = NULL;
  if (!last.address || !is_captured(handle)) return OK;
  void *stream;
  int status = cudnn.get_stream(handle, &stream);
  return status == OK && cudaMemsetAsync(last.address, last.value, last.bytes, stream) ? RUNTIME_ERROR
                                                                                       : status;
}
