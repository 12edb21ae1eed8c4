#include "shipped/clearing.h"

#include "shipped/backend.h"
#include "shipped/plan_cache.h"
#include "shipped/runtime.h"

static __thread uint64_t fused_on;

static int wait_for(void *handle) {
  void *stream;
  return cudnn.get_stream(handle, &stream) == OK ? cudaStreamSynchronize(stream) : 0;
}

void clearing_expect(uint64_t serial) { fused_on = serial; }

int clearing_memset(void *address, int value, size_t bytes) {
  if (!fused_on) return cudaMemset(address, value, bytes);
  int status = plan_cache_if_open(fused_on, wait_for);
  if (!status) status = cudaMemset(address, value, bytes);
  return status ? status : cudaStreamSynchronize(NULL);
}
