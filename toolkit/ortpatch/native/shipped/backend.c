#include "shipped/backend.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>

#if BY_DLSYM
struct backend cudnn;

struct backend backend_bind(void *library) {
  static pthread_mutex_t binding = PTHREAD_MUTEX_INITIALIZER;
  struct backend functions;
  bool has_all = true;
#define LOOK_UP(field, name) \
  has_all &= !!(functions.field = (__typeof__(functions.field))dlsym(library, #name));
  CUDNN_FUNCTIONS(LOOK_UP)
  pthread_mutex_lock(&binding);
  if (has_all && !cudnn.open) cudnn = functions;
  functions = cudnn;
  pthread_mutex_unlock(&binding);
  return functions;
}
#else
#define IMPORTED(field, name) .field = name,
struct backend cudnn = {CUDNN_FUNCTIONS(IMPORTED)};
#endif

int backend_finalize_heuristic(void *heuristic, int mode) {
  static pthread_mutex_t mode_b_lock = PTHREAD_MUTEX_INITIALIZER;
  if (mode != MODE_B) return cudnn.finalize(heuristic);
  pthread_mutex_lock(&mode_b_lock);
  int status = cudnn.finalize(heuristic);
  pthread_mutex_unlock(&mode_b_lock);
  return status;
}

int backend_read_number(void *descriptor, int attribute, int64_t *number) {
  int64_t count;
  return cudnn.get(descriptor, attribute, TYPE_INT64, 1, &count, number);
}

void backend_discard(void *descriptor) {
  if (descriptor) cudnn.destroy(descriptor);
}
