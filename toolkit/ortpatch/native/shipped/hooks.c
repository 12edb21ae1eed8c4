/* What a provider with the speed repair imports in place of cuDNN's plan building. */
#include <dlfcn.h>
#include <string.h>

#include "shipped/backend.h"
#include "shipped/clearing.h"
#include "shipped/config_proxy.h"
#include "shipped/description.h"
#include "shipped/engine_proxy.h"
#include "shipped/heuristic_proxy.h"
#include "shipped/knob_proxy.h"
#include "shipped/log.h"
#include "shipped/names.h"
#include "shipped/plan_cache.h"
#include "shipped/plan_proxy.h"
#include "shipped/proxy.h"
#include "shipped/query.h"
#include "shipped/runtime.h"
#include "shipped/settings.h"

/* Called when the first handle is made, and not at load: it asks cuDNN for its version, and a provider that
 * uses dlsym has not opened cuDNN at load. */
static void announce(void) {
  static int announced;
  static const char *const levels[] = {[OFF] = "off", [FAST] = "fast", [FASTEST] = "fastest"};
  if (!log_is_on() || __atomic_exchange_n(&announced, 1, __ATOMIC_RELAXED)) return;
  size_t version = cudnn.get_version();
  log_line("the repair is loaded. Level: %s. cuDNN: %zu.%zu.%zu.", levels[settings_level()], version / 10000,
           version / 100 % 100, version % 100);
}

#pragma GCC visibility push(default)

int REPLACING(cudnnCreate)(void **handle) {
  announce();
  int status = cudnn.open(handle);
  if (status == OK && settings_level() != OFF) plan_cache_open(*handle, settings_capacity());
  return status;
}

int REPLACING(cudnnDestroy)(void *handle) {
  plan_cache_close(handle);
  return cudnn.close(handle);
}

int REPLACING(cudnnBackendCreateDescriptor)(int kind, void **descriptor) {
  if (settings_level() == OFF || !descriptor) return cudnn.create(kind, descriptor);
  if (kind == KNOB) return knob_proxy_create(descriptor);
  knob_proxy_expect_unused(false);
  if (kind == HEURISTIC) return heuristic_proxy_create(descriptor);
  if (kind == CONFIG) return config_proxy_create(descriptor);
  if (kind == ENGINE) return engine_proxy_create(descriptor);
  if (kind == PLAN) return plan_proxy_create(descriptor);
  return description_covers(kind) ? description_create(kind, descriptor) : cudnn.create(kind, descriptor);
}

int REPLACING(cudnnBackendDestroyDescriptor)(void *descriptor) {
  return knob_proxy_is_unused(descriptor) ? OK : proxy_destroy(descriptor);
}

int REPLACING(cudnnBackendSetAttribute)(void *descriptor, int attribute, int type, int64_t count,
                                        const void *values) {
  return proxy_set(descriptor, &(struct setting){attribute, type, count, values});
}

int REPLACING(cudnnBackendFinalize)(void *descriptor) { return proxy_finalize(descriptor); }

int REPLACING(cudnnBackendGetAttribute)(void *descriptor, int attribute, int type, int64_t room,
                                        int64_t *count, void *values) {
  return proxy_get(descriptor, &(struct question){attribute, type, room, count, values});
}

int REPLACING(cudnnBackendExecute)(void *handle, void *plan, void *pack) {
  clearing_expect(0);
  return plan_proxy_execute(handle, plan, pack);
}

int REPLACING(cudaMemset)(void *address, int value, size_t bytes) {
  return clearing_memset(address, value, bytes);
}

/* ortpatch 0.1.0 renamed this import too. A renamed import cannot get its symbol version back, so when such a
 * provider is repaired again, it still imports the function from us. */
int REPLACING(cudaMemsetAsync)(void *address, int value, size_t bytes, void *stream) {
  return cudaMemsetAsync(address, value, bytes, stream);
}

#if BY_DLSYM
/* Only the provider's own import of dlsym comes here. A function is replaced only if it is the very one that
 * we would call, so that a lookup in another copy of cuDNN or CUDA still gets that copy's function. */
void *REPLACING(dlsym)(void *library, const char *name) {
  void *address = dlsym(library, name);
#define REPLACE(field, function)                                                             \
  if (address && !strcmp(name, #function) && address == (void *)backend_bind(library).field) \
    return (void *)REPLACING(function);
  REPLACED_FUNCTIONS(REPLACE)
  return address == (void *)QUERY ? (void *)CACHED_QUERY : address;
}
#endif

#pragma GCC visibility pop
