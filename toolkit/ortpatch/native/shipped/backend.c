#include "shipped/backend.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

#if BY_DLSYM
struct backend cudnn;

struct backend backend_bind(void *library) {
  static pthread_mutex_t binding = PTHREAD_MUTEX_INITIALIZER;
  struct backend found;
  bool whole = true;
#define LOOK_UP(field, name) whole &= !!(found.field = (__typeof__(found.field))dlsym(library, #name));
  CUDNN_FUNCTIONS(LOOK_UP)
  pthread_mutex_lock(&binding);
  if (whole && !cudnn.open) cudnn = found;
  found = cudnn;
  pthread_mutex_unlock(&binding);
  return found;
}
#else
#define IMPORTED(field, name) .field = name,
struct backend cudnn = {CUDNN_FUNCTIONS(IMPORTED)};
#endif

int backend_finalize_heuristic(void *heuristic, int mode) {
  static pthread_mutex_t slow_heuristic = PTHREAD_MUTEX_INITIALIZER;
  if (mode != SLOW_MODE) return cudnn.finalize(heuristic);
  pthread_mutex_lock(&slow_heuristic);
  int status = cudnn.finalize(heuristic);
  pthread_mutex_unlock(&slow_heuristic);
  return status;
}

void backend_discard(void *descriptor) {
  if (descriptor) cudnn.destroy(descriptor);
}
