#include "shipped/clearing.h"

#include "shipped/backend.h"
#include "shipped/plan_cache.h"
#include "shipped/runtime.h"

static __thread void *fused_handle;

void clearing_note_fused(void *handle) { fused_handle = handle; }

static int clear_in_order(void *stream, void *address, int value, size_t bytes) {
  int capturing = 0;
  /* A CUDA graph can wait for nothing, and would leave out a call on the default stream. */
  if (!cudaStreamIsCapturing(stream, &capturing) && capturing)
    return cudaMemsetAsync(address, value, bytes, stream);
  int status = cudaStreamSynchronize(stream);
  if (!status) status = cudaMemset(address, value, bytes);
  return status ? status : cudaStreamSynchronize(NULL);
}

int clearing_memset(void *address, int value, size_t bytes) {
  struct plan_cache *cache = fused_handle ? plan_cache_pin(fused_handle) : NULL;
  void *stream;
  bool has_stream = cache && cudnn.get_stream(fused_handle, &stream) == OK;
  int status = has_stream ? clear_in_order(stream, address, value, bytes) : cudaMemset(address, value, bytes);
  if (cache) plan_cache_unpin(cache);
  return status;
}
