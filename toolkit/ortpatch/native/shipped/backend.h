/* The part of cuDNN 9's backend interface that the speed repair uses. The numbers are from cudnn_graph.h. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum status { OK = 0, BAD_PARAM = 2000, NOT_SUPPORTED = 3000, INTERNAL_ERROR = 4000, OUT_OF_MEMORY = 4003 };
enum kind {
  POINTWISE = 0, CONVOLUTION = 1, ENGINE = 2, CONFIG = 3, HEURISTIC = 4, PLAN = 5, KNOB = 7,
  FORWARD_OPERATION = 10, BACKWARD_OPERATION = 12, POINTWISE_OPERATION = 13, GRAPH = 15, TENSOR = 17,
};
enum attribute {
  HEURISTIC_MODE = 200, HEURISTIC_GRAPH = 201, HEURISTIC_RESULTS = 202,
  CONFIG_ENGINE = 300, CONFIG_KNOBS = 302, CONFIG_WORKSPACE = 303, CONFIG_SHARED_MEMORY = 304,
  PLAN_HANDLE = 400, PLAN_CONFIG = 401, PLAN_WORKSPACE = 402,
  POINTWISE_OUTPUT = 753, GRAPH_OPERATIONS = 801, TENSOR_DIMENSIONS = 902, PACK_POINTERS = 1001,
  ENGINE_INDEX = 1301, ENGINE_NUMERICAL_NOTES = 1303, ENGINE_BEHAVIOUR_NOTES = 1305,
};
enum type {
  TYPE_HANDLE = 0, TYPE_DATA_TYPE = 1, TYPE_BOOLEAN = 2, TYPE_INT64 = 3, TYPE_FLOAT = 4, TYPE_DOUBLE = 5,
  TYPE_CONVOLUTION_MODE = 7, TYPE_HEURISTIC_MODE = 8, TYPE_NAN_PROPAGATION = 10, TYPE_NUMERICAL_NOTE = 11,
  TYPE_POINTWISE_MODE = 14, TYPE_DESCRIPTOR = 15, TYPE_BEHAVIOUR_NOTE = 19, TYPE_REORDERING = 20, TYPE_INT32 = 23,
};
enum { SLOW_MODE = 1, QUICK_MODE = 3 }; /* cuDNN calls them B and A. */
enum { NOTE_TENSOR_CORE = 0, NOTE_RUNTIME_COMPILATION = 0 };

int cudnnCreate(void **handle);
int cudnnDestroy(void *handle);
int cudnnGetStream(void *handle, void **stream);
int cudnnBackendCreateDescriptor(int kind, void **descriptor);
int cudnnBackendDestroyDescriptor(void *descriptor);
int cudnnBackendSetAttribute(void *descriptor, int attribute, int type, int64_t count, const void *values);
int cudnnBackendGetAttribute(void *descriptor, int attribute, int type, int64_t room, int64_t *count, void *values);
int cudnnBackendFinalize(void *descriptor);
int cudnnBackendExecute(void *handle, void *plan, void *pack);

#define REPLACED_FUNCTIONS(X)                 \
  X(open, cudnnCreate)                        \
  X(close, cudnnDestroy)                      \
  X(create, cudnnBackendCreateDescriptor)     \
  X(destroy, cudnnBackendDestroyDescriptor)   \
  X(set, cudnnBackendSetAttribute)            \
  X(get, cudnnBackendGetAttribute)            \
  X(finalize, cudnnBackendFinalize)           \
  X(execute, cudnnBackendExecute)
#define CUDNN_FUNCTIONS(X) REPLACED_FUNCTIONS(X) X(get_stream, cudnnGetStream)

/* The real functions, from the cuDNN that the provider itself would have called. */
#define FIELD(field, name) __typeof__(name) *field;
#define IMPORTED(field, name) name,
static struct {
  CUDNN_FUNCTIONS(FIELD)
} cudnn
#if !BY_DLSYM
    = {CUDNN_FUNCTIONS(IMPORTED)}
#endif
;

static void retain(int *references) { __atomic_add_fetch(references, 1, __ATOMIC_RELAXED); }

/* Returns whether that was the last reference. */
static int let_go(int *references) {
  return __atomic_load_n(references, __ATOMIC_ACQUIRE) == 1 || !__atomic_sub_fetch(references, 1, __ATOMIC_ACQ_REL);
}

/* The frontend never runs the slow heuristic on two threads at once, so neither do we. */
static int finalize_in_mode(void *descriptor, int mode) {
  static pthread_mutex_t slow_heuristic = PTHREAD_MUTEX_INITIALIZER;
  if (mode != SLOW_MODE) return cudnn.finalize(descriptor);
  pthread_mutex_lock(&slow_heuristic);
  int status = cudnn.finalize(descriptor);
  pthread_mutex_unlock(&slow_heuristic);
  return status;
}
