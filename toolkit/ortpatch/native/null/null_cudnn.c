/* The null device's cuDNN: it accepts every graph and computes nothing. Define CUDA_MAJOR and CUDNN_VERSION.
 * ORTPATCH_NULL_CUDNN is another version to claim.
 * ORTPATCH_NULL_ENGINE_CONFIGS is how many engine configs its heuristic offers: 1 by default, and with 0 no plan builds.
 * ORTPATCH_NULL_REJECTED is how many of the best configs fail to build: 0 by default. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define API
enum { NOT_SUPPORTED = 3000, PLAN_DESCRIPTOR = 5, TYPE_INT64 = 3, TYPE_INT32 = 23 };
enum { HEURISTIC_RESULTS = 202, CONFIG_ENGINE = 300, PLAN_CONFIG = 401, ENGINE_INDEX = 1301 };
enum { PERFORMANCE_BYTES = 48 }; /* Of cudnnConvolutionFwdAlgoPerf_t. */

struct descriptor {
  int type;
  int64_t rank; /* The place in the heuristic's ranking of this engine config, or of this engine's or plan's. */
};

static int64_t setting(const char *name, int64_t otherwise) {
  const char *text = getenv(name);
  return text ? atoi(text) : otherwise;
}

static int give_handle(void **out) {
  static char anything;
  return *out = &anything, 0;
}

API size_t cudnnGetVersion(void) { return setting("ORTPATCH_NULL_CUDNN", CUDNN_VERSION); }
API size_t cudnnGetCudartVersion(void) { return CUDA_MAJOR * 1000; }
API const char *cudnnGetErrorString(void) { return "an error of the null device"; }
API void cudnnGetLastErrorString(char *message, size_t size) { if (size) *message = 0; }
API int cudnnCreate(void **out) { return *out = malloc(1), 0; }
API int cudnnDestroy(void *handle) { return free(handle), 0; }
API int cudnnCreateTensorDescriptor(void **out) { return give_handle(out); }
API int cudnnGetStream(void *handle, void **out) { return *out = NULL, 0; }
API int cudnnDropoutGetStatesSize(void *handle, size_t *bytes) { return *bytes = 0, 0; }
API int cudnnGetReductionIndicesSize(void *handle, void *reduction, void *x, void *y, size_t *bytes) { return *bytes = 0, 0; }
API int cudnnGetReductionWorkspaceSize(void *handle, void *reduction, void *x, void *y, size_t *bytes) { return *bytes = 0, 0; }
API int cudnnBackendExecute(void) { return 0; }
API int cudnnConvolutionForward(void) { return 0; }
API int cudnnConvolutionBiasActivationForward(void) { return 0; }

/* FusedConv's searches find the first algorithm, which needs no workspace. */
static int give_algorithm(int *count, void *performance) { return memset(performance, 0, PERFORMANCE_BYTES), *count = 1, 0; }

API int cudnnFindConvolutionForwardAlgorithmEx(void *handle, void *x, void *x_at, void *w, void *w_at, void *convolution,
                                               void *y, void *y_at, int room, int *count, void *performance) {
  return give_algorithm(count, performance);
}

API int cudnnGetConvolutionForwardAlgorithm_v7(void *handle, void *x, void *w, void *convolution, void *y, int room,
                                               int *count, void *performance) {
  return give_algorithm(count, performance);
}

API int cudnnGetConvolutionForwardWorkspaceSize(void *handle, void *x, void *w, void *convolution, void *y, int algorithm,
                                                size_t *bytes) {
  return *bytes = 0, 0;
}

/* Each of a recurrent layer's weights is one number, and it needs no space. */
API int cudnnGetRNNTempSpaceSizes(void *handle, void *rnn, int mode, void *x, size_t *work, size_t *reserve) {
  return *work = *reserve = 0, 0;
}

API int cudnnGetRNNWeightParams(void *handle, void *rnn, int layer, size_t bytes, void *space, int part, void *matrix,
                                void **matrix_at, void *bias, void **bias_at) {
  if (matrix_at) *matrix_at = space;
  if (bias_at) *bias_at = space;
  return 0;
}

API int cudnnGetTensorNdDescriptor(void *tensor, int room, int *type, int *rank, int *dims, int *strides) {
  for (int i = 0; i < room; i++) dims[i] = strides[i] = 1;
  return *type = 0, *rank = room, 0;
}

API int cudnnBackendCreateDescriptor(int type, struct descriptor **out) {
  *out = calloc(1, sizeof **out);
  (*out)->type = type;
  return 0;
}

API int cudnnBackendDestroyDescriptor(struct descriptor *descriptor) { return free(descriptor), 0; }

API int cudnnBackendSetAttribute(struct descriptor *descriptor, int attribute, int type, int64_t count, void *values) {
  if (attribute == PLAN_CONFIG || attribute == CONFIG_ENGINE) descriptor->rank = (*(struct descriptor **)values)->rank;
  if (attribute == ENGINE_INDEX) descriptor->rank = *(int64_t *)values;
  return 0;
}

API int cudnnBackendFinalize(struct descriptor *descriptor) {
  int rejected = descriptor->type == PLAN_DESCRIPTOR && descriptor->rank < setting("ORTPATCH_NULL_REJECTED", 0);
  return rejected ? NOT_SUPPORTED : 0;
}

API int cudnnBackendGetAttribute(struct descriptor *descriptor, int attribute, int type, int64_t wanted,
                                 int64_t *count, void *values) {
  struct descriptor **descriptors = values;
  int64_t answered = 0; /* Lists of notes and knobs are empty. */
  if (attribute == HEURISTIC_RESULTS) {
    answered = setting("ORTPATCH_NULL_ENGINE_CONFIGS", 1);
    if (values && wanted < answered) answered = wanted;
    for (int64_t i = 0; values && i < answered; i++) descriptors[i]->rank = i;
  } else if (values && wanted == 1) {
    answered = 1;
    if (attribute == CONFIG_ENGINE) descriptors[0]->rank = descriptor->rank;
    else if (type == TYPE_INT64) *(int64_t *)values = attribute == ENGINE_INDEX ? descriptor->rank : 0;
    else if (type == TYPE_INT32) *(int32_t *)values = 0;
    else answered = 0;
  }
  if (count) *count = answered;
  return 0;
}
