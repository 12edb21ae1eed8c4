/* Does what ORT and cuDNN's frontend do for one node, either through the speed repair's library or straight on cuDNN. */
#include "strict_cudnn.h"

#define CUDNN_FUNCTIONS(X)                                                                                     \
  X(open, cudnnCreate) X(close, cudnnDestroy) X(create, cudnnBackendCreateDescriptor)                          \
  X(destroy, cudnnBackendDestroyDescriptor) X(set, cudnnBackendSetAttribute) X(get, cudnnBackendGetAttribute)  \
  X(finalize, cudnnBackendFinalize) X(execute, cudnnBackendExecute)
#define FUNCTIONS(X) CUDNN_FUNCTIONS(X) X(clear, cudaMemset)
#define DECLARE(field, name) __typeof__(name) ortpatch_fast_##name;
#define FIELD(field, name) __typeof__(name) *field;
#define DIRECT(field, name) name,
#define REPLACED(field, name) ortpatch_fast_##name,
FUNCTIONS(DECLARE)
void *ortpatch_fast_dlsym(void *library, const char *name) __attribute__((weak));

static struct { FUNCTIONS(FIELD) } sides[] = {{FUNCTIONS(DIRECT)}, {FUNCTIONS(REPLACED)}, {FUNCTIONS(DIRECT)}};
#define api sides[side]
#define library sides[LIBRARY]
static int repaired, fastest, capacity;

enum form { PLAIN, BACKWARD, FUSED, INVALID, /* The library must leave the rest alone. */
            MATMUL, POINTWISE_ONLY, UNKNOWN_ATTRIBUTE, LONG_ATTRIBUTE, TARGETED_HEURISTIC, FORMS };
/* `altered` numbers the one attribute that is given another value, or is 0. `length` changes all but the weights. */
struct request { int form, size, altered, mode, without_tensor_cores, old_frontend, foreign_handle, colliding, length; };
/* How far a node got. BUILDING covers checking support too, as ORT treats both failures alike. */
enum stage { DESCRIBING, RANKING, BUILDING, READY };
struct outcome { int64_t stage, status, explained, workspace, configs, knob, notes, behaviour, is_fused; };
struct node {
  struct request request;
  struct outcome outcome;
  int device, attributes, owned_count;
  void *plan, *owned[400];
};
static __thread struct node *node;
static __thread char input[1], output[1];

static int is_understood(struct request r) { return repaired && r.form < MATMUL && !r.foreign_handle; }
static void *create(int kind) {
  CHECK(!api.create(kind, &node->owned[node->owned_count]));
  return node->owned[node->owned_count++];
}
static void destroy_from(int first) {
  while (node->owned_count > first) CHECK(!api.destroy(node->owned[--node->owned_count]));
}
static void *finalize(void *descriptor) {
  if (!node->outcome.status) node->outcome.status = api.finalize(descriptor);
  return descriptor;
}
static void set(void *descriptor, int attribute, int type, int count, int64_t *values) {
  int is_data = type != DESCRIPTOR && type != HANDLE && type != MODE;
  if (is_data && ++node->attributes == node->request.altered) values[count - 1] ^= type == BOOLEAN ? 1 : 64;
  char exact[count * size_of(type)]; /* No larger than the values, so that the sanitizer sees a read past them. */
  memcpy(exact, values, sizeof exact);
  if (!node->outcome.status) CHECK(!api.set(descriptor, attribute, type, count, exact));
}
#define SET(descriptor, attribute, type, ...) \
  set(descriptor, attribute, type, sizeof(int64_t[]){__VA_ARGS__} / 8, (int64_t[]){__VA_ARGS__})
#define LINK(descriptor, attribute, part) SET(descriptor, attribute, DESCRIPTOR, (intptr_t)(part))

static void *tensor(int id) {
  void *d = create(TENSOR);
  int form = id == 'w' ? node->request.form : PLAIN;
  /* Flipping these bits of two neighbours leaves a multiply-and-shift hash as it was. */
  int64_t first = node->request.colliding ? INT64_MIN : 0, second = first ? first | 1u << 31 : 0;
  SET(d, 900, INT64, 16), SET(d, 901, DATA_TYPE, 0), SET(d, 906, INT64, id), SET(d, 907, BOOLEAN, 0);
  SET(d, DIMENSIONS, INT64, 1, form != INVALID, node->request.size, id == 'w' ? 1 : 1 + node->request.length);
  SET(d, 903, INT64, first ^ 9, second ^ 9, 1, 1);
  if (form == UNKNOWN_ATTRIBUTE) SET(d, 999, INT64, 7);
  if (form == LONG_ATTRIBUTE) set(d, 904, INT64, node->request.size % 2 ? 40 : 300, (int64_t[300]){1});
  return finalize(d);
}
static void *operation(int kind, int first_attribute, void *how, int one, int other, int result) {
  void *d = create(kind);
  LINK(d, first_attribute, how), LINK(d, first_attribute + 1, tensor(one));
  LINK(d, first_attribute + 2, tensor(other)), LINK(d, first_attribute + 3, tensor(result));
  if (kind != MATMUL_OPERATION) SET(d, first_attribute + (kind == POINTWISE_OPERATION ? 4 : -2), FLOAT, 1);
  return finalize(d);
}
static void *describe(void *handle, int form) {
  void *convolution = create(CONVOLUTION), *add = create(POINTWISE), *graph = create(GRAPH);
  SET(convolution, 101, CONVOLUTION_MODE, 1), SET(convolution, 103, INT64, 1, 1), finalize(convolution);
  SET(add, 0, POINTWISE_MODE, 0), SET(add, 3, DOUBLE, 0), finalize(add);
  void *first = form == BACKWARD         ? operation(BACKWARD_OPERATION, 708, convolution, 'w', 'x', 'y')
                : form == MATMUL         ? operation(MATMUL_OPERATION, 1520, add, 'w', 'x', 'y')
                : form == POINTWISE_ONLY ? operation(POINTWISE_OPERATION, 750, add, 'w', 'x', 'y')
                                         : operation(FORWARD_OPERATION, 702, convolution, 'w', 'x', 'y');
  void *second = form == FUSED || form == MATMUL ? operation(POINTWISE_OPERATION, 750, add, 'y', 'z', 'o') : NULL;
  set(graph, OPERATIONS, DESCRIPTOR, second ? 2 : 1, (int64_t[]){(intptr_t)first, (intptr_t)second});
  SET(graph, GRAPH_HANDLE, HANDLE, (intptr_t)handle);
  return finalize(graph);
}

enum { TENSOR_CORES = 1, RELAXED_NUMERICS = 1 << 1 | 1 << 2 | 1 << 4, COMPILING = 1 };
static int64_t notes_of(void *engine, int attribute, int type) {
  int64_t count;
  int notes[8], bits = 0;
  CHECK(!api.get(engine, attribute, type, 8, &count, NULL) && !api.get(engine, attribute, type, 8, &count, notes));
  while (count--) bits |= 1 << notes[count];
  return bits;
}
struct engine_config { int64_t notes, behaviour, index, knob; };
static struct engine_config examine(void *config) {
  int before = node->owned_count;
  void *engine = create(ENGINE), *knobs[] = {create(KNOB), create(KNOB)};
  int64_t count;
  CHECK(!api.get(config, CONFIG_ENGINE, DESCRIPTOR, 1, &count, &engine));
  struct engine_config examined = {notes_of(engine, NUMERICAL_NOTES, NUMERICAL_NOTE),
                            notes_of(engine, BEHAVIOUR_NOTES, BEHAVIOUR_NOTE)};
  CHECK(!api.get(engine, ENGINE_INDEX, INT64, 1, &count, &examined.index));
  CHECK(!api.get(config, KNOBS, DESCRIPTOR, 2, &count, knobs));
  if (count) CHECK(!api.get(knobs[0], KNOB_VALUE, INT64, 1, NULL, &examined.knob));
  return destroy_from(before), examined;
}
static int builds(void *config, void *handle) {
  int32_t shared_memory;
  int64_t workspace;
  CHECK(!api.get(config, SHARED_MEMORY, INT32, 1, NULL, &shared_memory));
  if ((node->outcome.status = api.get(config, CONFIG_WORKSPACE, INT64, 1, NULL, &workspace))) return 0;
  void *plan = create(PLAN);
  LINK(plan, PLAN_CONFIG, config);
  if (node->request.old_frontend) SET(plan, PLAN_HANDLE, HANDLE, (intptr_t)handle);
  if (finalize(plan), node->outcome.status) return destroy_from(node->owned_count - 1), 0;
  struct engine_config built = examine(config);
  node->outcome.notes = built.notes, node->outcome.behaviour = built.behaviour;
  if (!is_understood(node->request)) node->outcome.knob = built.knob;
  CHECK(!api.get(node->plan = plan, PLAN_WORKSPACE, INT64, 1, NULL, &node->outcome.workspace));
  return 1;
}

/* Fills `configs`, and returns how many there are. If there are none, the node's status may say why. */
static int rank(void *graph, int mode, void *configs[MOST_CONFIGS]) {
  void *heuristic;
  int64_t count = 0;
  node->outcome.status = OK;
  CHECK(!api.create(HEURISTIC, &heuristic));
  LINK(heuristic, HEURISTIC_GRAPH, graph);
  SET(heuristic, HEURISTIC_MODE, MODE, mode);
  if (node->request.form == TARGETED_HEURISTIC) SET(heuristic, SM_TARGET, INT32, 8);
  int before = heuristics_run;
  finalize(heuristic); /* Here the real frontend holds a lock of the whole process. */
  CHECK(!is_understood(node->request) || heuristics_run == before);
  if (!node->outcome.status) node->outcome.status = api.get(heuristic, RESULTS, DESCRIPTOR, 0, &count, NULL);
  for (int i = 0; i < count; i++) configs[i] = create(CONFIG);
  if (count) CHECK(!api.get(heuristic, RESULTS, DESCRIPTOR, count, &count, configs));
  CHECK(!api.destroy(heuristic));
  return count;
}

/* What one attempt of ORT's asks for. `was_filtered` marks the retry of a fused graph under `use_tf32=0`. */
struct attempt { void *handle, *graph; int mode, is_filtered, was_filtered; };

static enum stage choose_as_ort(struct attempt attempt) {
  void *configs[MOST_CONFIGS];
  int count = rank(attempt.graph, attempt.mode, configs);
  if (!count) return RANKING;
  if (!is_understood(node->request)) node->outcome.configs = count;
  struct engine_config examined[MOST_CONFIGS];
  for (int i = 0; i < count; i++) examined[i] = examine(configs[i]);
  node->outcome.status = NOT_SUPPORTED;
  for (int i = 0; i < count; i++) {
    if (attempt.is_filtered && examined[i].notes & TENSOR_CORES) continue;
    if (node->request.form == MATMUL && examined[i].index % 2) continue; /* A filter that the library does not know. */
    if (builds(configs[i], attempt.handle)) return READY;
  }
  return BUILDING;
}

/* If no plan builds, ORT 1.32 tries again with neither the fusion nor the filter. So does this. */
static enum stage make_plan(void *handle, enum stage (*choose)(struct attempt)) {
  struct request r = node->request;
  for (int is_retry = 0;; is_retry = 1) {
    node->outcome.status = OK, node->outcome.is_fused = r.form == FUSED && !is_retry;
    void *graph = describe(handle, r.form == FUSED && is_retry ? PLAIN : r.form);
    if (node->outcome.status) return DESCRIBING;
    enum stage stage = choose((struct attempt){handle, graph, r.mode, r.without_tensor_cores && !is_retry,
                                               r.without_tensor_cores && is_retry && r.form == FUSED});
    if (stage == READY || is_retry || !(node->outcome.is_fused || r.without_tensor_cores)) return stage;
  }
}
