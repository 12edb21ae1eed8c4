/* The part of cuDNN 9 that the speed repair uses. The numbers are from cudnn_graph.h.
 * Define BY_DLSYM as 1 if the provider opens cuDNN itself, and as 0 if it links it. */
#ifndef ORTPATCH_BACKEND_H
#define ORTPATCH_BACKEND_H

#include <stddef.h>
#include <stdint.h>

enum status {
  OK = 0,
  BAD_PARAM = 2000,
  NOT_SUPPORTED = 3000,
  PREREQUISITE_MISSING = 3008,
  SUBLIBRARY_UNAVAILABLE = 3009,
  INTERNAL_ERROR = 4000,
  OUT_OF_MEMORY = 4003,
};

enum kind {
  POINTWISE = 0,
  CONVOLUTION = 1,
  ENGINE = 2,
  CONFIG = 3,
  HEURISTIC = 4,
  PLAN = 5,
  KNOB = 7,
  FORWARD_OPERATION = 10,
  BACKWARD_OPERATION = 12,
  POINTWISE_OPERATION = 13,
  GRAPH = 15,
  TENSOR = 17,
};

enum attribute {
  CONVOLUTION_DIMENSIONS = 106,
  HEURISTIC_MODE = 200,
  HEURISTIC_GRAPH = 201,
  HEURISTIC_RESULTS = 202,
  CONFIG_ENGINE = 300,
  CONFIG_KNOBS = 302,
  CONFIG_WORKSPACE = 303,
  CONFIG_SHARED_MEMORY = 304,
  PLAN_HANDLE = 400,
  PLAN_CONFIG = 401,
  PLAN_WORKSPACE = 402,
  KNOB_TYPE = 600,
  KNOB_VALUE = 601,
  FORWARD_WEIGHTS = 703,
  BACKWARD_WEIGHTS = 709,
  BACKWARD_OUTPUT = 710,
  GRAPH_HANDLE = 800,
  GRAPH_OPERATIONS = 801,
  TENSOR_DIMENSIONS = 902,
  TENSOR_STRIDES = 903,
  ENGINE_GRAPH = 1300,
  ENGINE_INDEX = 1301,
  ENGINE_NUMERICAL_NOTES = 1303,
  ENGINE_BEHAVIOUR_NOTES = 1305,
};

enum type {
  TYPE_HANDLE = 0,
  TYPE_DATA_TYPE = 1,
  TYPE_BOOLEAN = 2,
  TYPE_INT64 = 3,
  TYPE_FLOAT = 4,
  TYPE_DOUBLE = 5,
  TYPE_CONVOLUTION_MODE = 7,
  TYPE_HEURISTIC_MODE = 8,
  TYPE_KNOB_TYPE = 9,
  TYPE_NAN_PROPAGATION = 10,
  TYPE_NUMERICAL_NOTE = 11,
  TYPE_POINTWISE_MODE = 14,
  TYPE_DESCRIPTOR = 15,
  TYPE_BEHAVIOUR_NOTE = 19,
  TYPE_REORDERING = 20,
  TYPE_INT32 = 23,
};

/* cudnnBackendHeurMode_t. ORT's default search asks for mode B, which can take much longer than mode A. */
enum mode { MODE_B = 1, MODE_FALLBACK = 2, MODE_A = 3, MODES = 4 };

/* An engine's notes, with a bit for each. */
struct notes {
  uint64_t numerical, behaviour;
};
enum { MOST_NOTES = 64 };
enum numerical_note {
  TENSOR_CORES = 1 << 0,
  DOWN_CONVERTS_INPUTS = 1 << 1,
  REDUCES_PRECISION = 1 << 2,
  NONDETERMINISTIC = 1 << 4,
};
enum behaviour_note { COMPILES = 1 << 0 };

size_t cudnnGetVersion(void);
int cudnnCreate(void **handle);
int cudnnDestroy(void *handle);
int cudnnGetStream(void *handle, void **stream);
int cudnnBackendCreateDescriptor(int kind, void **descriptor);
int cudnnBackendDestroyDescriptor(void *descriptor);
int cudnnBackendSetAttribute(void *descriptor, int attribute, int type, int64_t count, const void *values);
int cudnnBackendGetAttribute(void *descriptor, int attribute, int type, int64_t room, int64_t *count,
                             void *values);
int cudnnBackendFinalize(void *descriptor);
int cudnnBackendExecute(void *handle, void *plan, void *pack);

#define REPLACED_FUNCTIONS(X)               \
  X(open, cudnnCreate)                      \
  X(close, cudnnDestroy)                    \
  X(create, cudnnBackendCreateDescriptor)   \
  X(destroy, cudnnBackendDestroyDescriptor) \
  X(set, cudnnBackendSetAttribute)          \
  X(get, cudnnBackendGetAttribute)          \
  X(finalize, cudnnBackendFinalize)         \
  X(execute, cudnnBackendExecute)
#define CUDNN_FUNCTIONS(X) REPLACED_FUNCTIONS(X) X(get_stream, cudnnGetStream) X(get_version, cudnnGetVersion)

#define FUNCTION_FIELD(field, name) __typeof__(name) *field;
struct backend {
  CUDNN_FUNCTIONS(FUNCTION_FIELD)
};

/* The real functions, from the cuDNN that the provider itself would have called. */
extern struct backend cudnn;

/* With BY_DLSYM, fills `cudnn` from the first library that has all of its functions. Returns `cudnn`. */
struct backend backend_bind(void *library);

/* cuDNN's frontend holds a lock around mode B, so cuDNN never runs it on two threads at once. We finalise
 * heuristics outside that lock, so this takes one of its own. */
int backend_finalize_heuristic(void *heuristic, int mode);

int backend_read_number(void *descriptor, int attribute, int64_t *number);

/* Destroys a descriptor of cuDNN's, unless it is NULL. */
void backend_discard(void *descriptor);

#endif
