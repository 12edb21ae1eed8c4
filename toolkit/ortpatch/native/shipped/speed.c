/* What a provider with the speed repair imports in place of cuDNN's plan building.
 * Define CUDA_MAJOR, LEVEL (FAST or FASTEST), PREFIX for the names, and BY_DLSYM if the provider opens cuDNN itself. */
#include "shipped/hotfix.c"
#include "shipped/backend.h"
#include "shipped/proxies.h"
#include "shipped/plan_cache.h"
#include "shipped/search.h"
#include "shipped/late_clear.h"

#include <stdio.h>
#include <strings.h>

#define JOIN(prefix, name) prefix##name
#define WITH(prefix, name) JOIN(prefix, name)
#define REPLACING(name) WITH(PREFIX, name)

enum { DEFAULT_CAPACITY = 512, LARGEST_CAPACITY = 100000 };

__attribute__((constructor)) static void read_level(void) {
  const char *text = getenv("ORTPATCH_SPEED");
  if (!text || !*text || !strcasecmp(text, "fastest")) level = LEVEL;
  else if (!strcasecmp(text, "fast")) level = FAST;
  else if (strcasecmp(text, "off") && strcmp(text, "0"))
    fputs("ortpatch: ORTPATCH_SPEED must be off, fast or fastest. The speed repair is off.\n", stderr);
}

static size_t read_capacity(void) {
  static int warned;
  const char *text = getenv("ORT_CUDA_CONV_PLAN_CACHE_SIZE");
  if (!text || !*text) return DEFAULT_CAPACITY;
  size_t capacity = 0;
  for (; *text >= '0' && *text <= '9' && capacity <= LARGEST_CAPACITY; text++)
    capacity = 10 * capacity + (size_t)(*text - '0');
  if (!*text && capacity <= LARGEST_CAPACITY) return capacity;
  if (!__atomic_exchange_n(&warned, 1, __ATOMIC_RELAXED))
    fputs("ortpatch: ORT_CUDA_CONV_PLAN_CACHE_SIZE must be a number from 0 to 100000. Using 512.\n", stderr);
  return DEFAULT_CAPACITY;
}

int REPLACING(cudnnCreate)(void **handle) {
  int status = cudnn.open(handle);
  if (status == OK && level != OFF) open_cache(*handle, read_capacity());
  return status;
}

int REPLACING(cudnnDestroy)(void *handle) {
  close_cache(handle);
  return cudnn.close(handle);
}

int REPLACING(cudnnBackendCreateDescriptor)(int kind, void **descriptor) {
  if (level == OFF || !descriptor || !has_proxy(kind)) return cudnn.create(kind, descriptor);
  if (kind == KNOB && naming_a_plan) return *descriptor = descriptor_of(&unused_knob), OK;
  naming_a_plan = 0;
  return create_proxy(kind, descriptor);
}

int REPLACING(cudnnBackendDestroyDescriptor)(void *descriptor) {
  struct proxy *proxy = proxy_of(descriptor);
  if (!proxy) return cudnn.destroy(descriptor);
  if (proxy != &unused_knob) release_proxy(proxy);
  return OK;
}

int REPLACING(cudnnBackendSetAttribute)(void *descriptor, int attribute, int type, int64_t count, const void *values) {
  struct proxy *proxy = proxy_of(descriptor);
  if (attribute == PACK_POINTERS && values) note_arguments(values, count);
  if (proxy && attribute == HEURISTIC_MODE && type == TYPE_HEURISTIC_MODE && values && proxy->role != DESCRIBED)
    proxy->mode = (uint8_t)*(const int *)values;
  if (proxy && record(proxy, attribute, type, count, values) == OK) return OK;
  void *real;
  int status = real_of(descriptor, &real);
  return status == OK ? set_real(real, attribute, type, count, values) : status;
}

/* Returns NOT_RECORDED if cuDNN has to finalise it. */
static int finalize_recorded(struct proxy *proxy) {
  if (proxy->kind == PLAN) {
    int status = finalize_plan(proxy);
    if (status == OK) clearing.expected = fused_elements(proxy->plan->heuristic);
    return status;
  }
  if (!proxy->length || (proxy->kind == HEURISTIC && !takes_over(proxy))) return NOT_RECORDED;
  int status = proxy->kind == HEURISTIC || was_accepted(proxy) ? OK : replay(proxy, 1);
  if (status == OK) accept_description(proxy);
  return status;
}

int REPLACING(cudnnBackendFinalize)(void *descriptor) {
  struct proxy *proxy = proxy_of(descriptor);
  if (!proxy) return cudnn.finalize(descriptor);
  int status = proxy->role == RECORDING ? finalize_recorded(proxy) : NOT_RECORDED;
  if (status != NOT_RECORDED) return status;
  void *real;
  status = real_of(descriptor, &real);
  return status == OK ? finalize_in_mode(real, proxy->mode) : status;
}

static int get_real(void *real, int attribute, int type, int64_t room, int64_t *count, void *values) {
  if (type != TYPE_DESCRIPTOR || !values || room < 1) return cudnn.get(real, attribute, type, room, count, values);
  void **list, **given = values;
  int status = real_list(given, room, &list);
  if (status == OK) status = cudnn.get(real, attribute, type, room, count, list);
  for (int64_t i = 0; status == OK && i < room; i++)
    if (!proxy_of(given[i])) given[i] = list[i];
  free(list);
  return status;
}

int REPLACING(cudnnBackendGetAttribute)(void *descriptor, int attribute, int type, int64_t room, int64_t *count,
                                        void *values) {
  struct proxy *proxy = proxy_of(descriptor);
  int64_t answered = proxy ? answer(proxy, attribute, type, room, values) : NOT_RECORDED;
  if (answered == REFUSED) return NOT_SUPPORTED;
  if (answered != NOT_RECORDED) {
    if (count) *count = answered;
    return OK;
  }
  void *real;
  int status = real_of(descriptor, &real);
  if (status != OK) return status;
  struct plan *shared = proxy && proxy->kind == PLAN ? proxy->plan : NULL;
  if (shared) pthread_mutex_lock(&shared->running);
  status = get_real(real, attribute, type, room, count, values);
  if (shared) pthread_mutex_unlock(&shared->running);
  return status;
}

int REPLACING(cudnnBackendExecute)(void *handle, void *plan, void *pack) {
  void *real;
  struct plan *shared = proxy_of(plan) ? proxy_of(plan)->plan : NULL;
  int status = clear_before_execution(handle, shared);
  if (status == OK) status = real_of(plan, &real);
  if (status != OK) return status;
  if (shared) pthread_mutex_lock(&shared->running);
  status = cudnn.execute(handle, real, pack);
  if (shared) pthread_mutex_unlock(&shared->running);
  return status;
}

int REPLACING(cudaMemset)(void *address, int value, size_t bytes) {
  return clear_now_or_later(__builtin_return_address(0), address, value, bytes);
}

int REPLACING(cudaMemsetAsync)(void *address, int value, size_t bytes, void *stream) {
  note_clearing_on_a_stream(address);
  return cudaMemsetAsync(address, value, bytes, stream);
}

#if BY_DLSYM
#include <dlfcn.h>

/* Takes all of cuDNN's functions from the library that the provider first finds one in. Returns whether `found` is the
 * function that we call in that `slot`. */
static int is_bound(void *library, void *found, const void *slot) {
  static pthread_mutex_t binding = PTHREAD_MUTEX_INITIALIZER;
  __typeof__(cudnn) all;
  int whole = 1;
#define LOOK_UP(field, name) whole &= !!(all.field = (__typeof__(all.field))dlsym(library, #name));
  CUDNN_FUNCTIONS(LOOK_UP)
  pthread_mutex_lock(&binding);
  if (whole && !cudnn.open) cudnn = all;
  int same = !memcmp(slot, &found, sizeof found);
  pthread_mutex_unlock(&binding);
  return same;
}

/* Only the provider's own import of dlsym comes here. */
void *REPLACING(dlsym)(void *library, const char *name) {
  void *found = dlsym(library, name);
#define REPLACE(field, function) \
  if (found && !strcmp(name, #function) && is_bound(library, found, &cudnn.field)) return (void *)REPLACING(function);
  REPLACED_FUNCTIONS(REPLACE)
  return found == (void *)QUERY ? (void *)CACHED_QUERY : found;
}
#endif
