/* Does what ORT and cuDNN's frontend do, through the speed repair's library and straight on cuDNN, and compares.
 * Arguments: a scenario, and the level and cache size that the library should be working with. */
#include <dlfcn.h>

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
/* `altered` numbers the one attribute that is given another value, or is 0. */
struct request { int form, size, altered, mode, without_tensor_cores, old_frontend, foreign_handle, colliding; };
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
  SET(d, DIMENSIONS, INT64, 1, form != INVALID, node->request.size, 1);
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
/* What the frontend does with one heuristic. The oracle of `fastest` also passes over `shunned` notes and compiling. */
struct walk { int mode, without_tensor_cores, shunned, shuns_compiling, is_stocks, ends_at_shunned; };
static enum stage walk(void *handle, void *graph, struct walk w) {
  struct request r = node->request;
  void *heuristic, *configs[MOST_CONFIGS];
  node->outcome.status = OK;
  CHECK(!api.create(HEURISTIC, &heuristic));
  LINK(heuristic, HEURISTIC_GRAPH, graph);
  SET(heuristic, HEURISTIC_MODE, MODE, w.mode);
  if (r.form == TARGETED_HEURISTIC) SET(heuristic, SM_TARGET, INT32, 8);
  int64_t count = 0;
  if (finalize(heuristic), !node->outcome.status) CHECK(!api.get(heuristic, RESULTS, DESCRIPTOR, 0, &count, NULL));
  for (int i = 0; i < count; i++) configs[i] = create(CONFIG);
  if (count) CHECK(!api.get(heuristic, RESULTS, DESCRIPTOR, count, &count, configs));
  CHECK(!api.destroy(heuristic));
  if (!count) return RANKING;
  if (!is_understood(r)) node->outcome.configs = count;
  struct engine_config examined[MOST_CONFIGS];
  for (int i = 0; i < count; i++) examined[i] = examine(configs[i]);
  node->outcome.status = NOT_SUPPORTED;
  for (int i = 0; i < count; i++) {
    if ((w.without_tensor_cores && examined[i].notes & TENSOR_CORES) || (r.form == MATMUL && examined[i].index % 2)) continue;
    int is_shunned = !w.is_stocks && examined[i].notes & w.shunned;
    if (is_shunned && w.ends_at_shunned) break;
    if (is_shunned || (w.shuns_compiling && examined[i].behaviour & COMPILING)) w.is_stocks = 0;
    else if (builds(configs[i], handle)) return READY;
  }
  return BUILDING;
}
/* The order that choice.h gives. */
static enum stage walk_as_fastest(void *handle, void *graph, int mode, int plain, int is_retry) {
  enum { SKIPPED = 0 };
  struct walk walks[] = {
      {mode == MODE_B ? MODE_A : SKIPPED, plain, RELAXED_NUMERICS, 1, 0, current_device == 1},
      {mode, plain, RELAXED_NUMERICS, 1, !is_retry},
      {mode, plain, RELAXED_NUMERICS, 0, !is_retry},
      {plain || !node->outcome.is_fused ? MODE_B : SKIPPED, plain, RELAXED_NUMERICS, 1},
      {plain ? MODE_FALLBACK : SKIPPED, 1, RELAXED_NUMERICS},
      {is_retry ? mode : SKIPPED}};
  enum stage stage = RANKING;
  for (int i = 0; i < 6 && stage != READY; i++) {
    if (i == 4 && stage == RANKING && !node->outcome.is_fused) return RANKING;
    enum stage reached = walks[i].mode == SKIPPED ? RANKING : walk(handle, graph, walks[i]);
    if (reached > stage) stage = reached;
  }
  if (stage != READY) node->outcome.status = NOT_SUPPORTED, stage = BUILDING;
  return stage;
}
/* If no plan builds, ORT 1.32 tries again with neither the fusion nor the filter. So does this. */
static enum stage make_plan(void *handle, struct request r) {
  for (int is_retry = 0;; is_retry = 1) {
    int keeps_filter = r.form == FUSED && is_retry && r.without_tensor_cores; /* Only `fastest` does. */
    node->outcome.status = OK, node->outcome.is_fused = r.form == FUSED && !is_retry;
    void *graph = describe(handle, r.form == FUSED && is_retry ? PLAIN : r.form);
    if (node->outcome.status) return DESCRIBING;
    struct walk stocks = {r.mode, r.without_tensor_cores && !is_retry};
    enum stage stage = side == ORACLE && fastest && is_understood(r)
                           ? walk_as_fastest(handle, graph, r.mode, stocks.without_tensor_cores || keeps_filter, keeps_filter)
                           : walk(handle, graph, stocks);
    if (stage == READY || is_retry || !(node->outcome.is_fused || r.without_tensor_cores)) return stage;
  }
}

/* A node is kept twice: as the oracle and as the library built it. */
typedef struct node node_pair[2];
#define ON_BOTH(pair) for (int turn = 0; turn < 2 && (node = &pair[side = turn]); turn++)

static void drop(node_pair pair) { ON_BOTH(pair) destroy_from(0), node->plan = NULL; }
static void build_unchecked(node_pair pair, struct handle *handle, struct request request, int short_of_memory) {
  drop(pair);
  ON_BOTH(pair) {
    *node = (struct node){request, .device = handle->device};
    last_error = OK, out_of_memory_for = short_of_memory, current_device = handle->device;
    node->outcome.stage = make_plan(handle, request);
    node->outcome.explained = !node->plan && last_error;
  }
  out_of_memory_for = -1;
}
/* `fastest` may relax numerics, or use tensor cores against the filter, only where stock does. Unlike the oracle, this
 * check does not depend on the order of the walks. */
static void check_as_exact_as_stock(const struct outcome *ours, struct handle *handle, struct request request) {
  struct node stock = {request};
  node = &stock, side = STOCK;
  if (make_plan(handle, request) == READY && stock.outcome.is_fused == ours->is_fused)
    CHECK(!(ours->notes & ~stock.outcome.notes & (RELAXED_NUMERICS | (request.without_tensor_cores ? TENSOR_CORES : 0))));
  destroy_from(0);
  /* Tensor cores against the filter are the last resort: no ranking that is consulted has a harmless engine. */
  if (!request.without_tensor_cores || !(ours->notes & TENSOR_CORES) || !is_understood(request)) return;
  stock.outcome.status = OK;
  void *graph = describe(handle, request.form == FUSED ? PLAIN : request.form);
  for (int mode = MODE_B; mode <= MODE_FALLBACK && !request.altered; mode++)
    CHECK(walk(handle, graph, (struct walk){mode, 1, RELAXED_NUMERICS, 1}) != READY);
  destroy_from(0);
}
static int build(node_pair pair, struct handle *handle, struct request request) {
  build_unchecked(pair, handle, request, -1);
  CHECK(!memcmp(&pair[ORACLE].outcome, &pair[LIBRARY].outcome, sizeof(struct outcome)));
  if (fastest && pair[LIBRARY].plan) check_as_exact_as_stock(&pair[LIBRARY].outcome, handle, request);
  return !!pair[ORACLE].plan;
}
static int clear_is_immediate(void *address, size_t bytes) {
  cleared = (struct clear){0};
  CHECK(!library.clear(address, 0, bytes));
  return cleared.count == 1 && cleared.address == address && cleared.bytes == bytes && !cleared.stream;
}
static void run(node_pair pair, struct handle *handle) {
  if (!pair[ORACLE].plan || pair[ORACLE].device != handle->device) return;
  __typeof__(executed) seen[2];
  int fused = pair->outcome.is_fused;
  ON_BOTH(pair) {
    cleared = (struct clear){0};
    if (fused) CHECK(!api.clear(output, 0, 4 * node->request.size));
    void *pack = create(PACK), *arguments[] = {input, output, output};
    CHECK(!api.set(pack, PACK_POINTERS, POINTER, 2 + fused, arguments) && !api.finalize(pack));
    CHECK(!api.execute(handle, node->plan, pack));
    destroy_from(node->owned_count - 1);
    seen[side] = executed;
    CHECK(cleared.count == fused && executed.cleared.count == fused);
    CHECK(!fused || (cleared.address == output && cleared.bytes == 4 * node->request.size));
  }
  CHECK(seen[ORACLE].content == seen[LIBRARY].content && seen[ORACLE].config == seen[LIBRARY].config);
}
static void *open_handle(int maker, int device) {
  void *handle;
  current_device = device;
  return CHECK(!sides[maker].open(&handle)), handle;
}
static struct request buildable(int form, void *handle) {
  struct request request = {form, 1, .mode = MODE_B};
  node_pair pair = {0};
  while (!build(pair, handle, request) || pair->outcome.is_fused != (form == FUSED)) request.size++;
  return run(pair, handle), drop(pair), request;
}

enum { SLOTS = 6, THREADS = 4 };
static struct { pthread_mutex_t lock; node_pair pair; } slots[SLOTS]; /* ORT locks a node, and any thread may run it. */
static void *common_handle;

static void wander(uint64_t seed, int steps) {
#define PICK(choices) (int)((seed = scramble(seed, 0)) % (choices))
  void *choices[] = {common_handle, open_handle(LIBRARY, 0), open_handle(ORACLE, 0)};
  int form = PICK(INVALID), size = 1 + PICK(30), old_frontend = PICK(2);
  while (steps--) {
    if (!PICK(25)) library.close(choices[1]), choices[1] = open_handle(LIBRARY, PICK(2));
    int which = PICK(7) / 3, slot = PICK(SLOTS);
    struct request request = {.old_frontend = old_frontend, .foreign_handle = which == 2};
    request.form = PICK(3) ? form : PICK(FORMS), request.size = size + PICK(2), request.without_tensor_cores = !PICK(3);
    request.altered = PICK(4) ? 0 : PICK(44), request.mode = PICK(3) ? MODE_B : MODE_FALLBACK + PICK(2);
    pthread_mutex_lock(&slots[slot].lock);
    if (PICK(3)) build(slots[slot].pair, choices[which], request);
    run(slots[slot].pair, choices[which]);
    pthread_mutex_unlock(&slots[slot].lock);
    CHECK(clear_is_immediate(input, 4 * request.size));
  }
  library.close(choices[1]), cudnnDestroy(choices[2]);
}
static void sequences(void) {
  for (int seed = 0; seed < 60; seed++) wander(seed, 80);
  int saved = plans_built[ORACLE] - plans_built[LIBRARY];
  CHECK(repaired && capacity ? saved > 0 : saved == 0);
  CHECK(repaired || configs_fetched[LIBRARY] == configs_fetched[ORACLE]);
}

static struct worker { pthread_t thread; void *handle; node_pair pair; } workers[THREADS];
static void *work(void *argument) {
  struct worker *worker = argument;
  run(worker->pair, worker->handle); /* First, before any lock has put the threads in an order. */
  for (int round = 0; round < 3; round++) wander(THREADS * round + (worker - workers), 60);
  return drop(worker->pair), library.close(worker->handle), NULL;
}
static void threads(void) {
  struct request request = buildable(FUSED, common_handle);
  for (int i = 0; i < THREADS; i++)
    build(workers[i].pair, common_handle, request), workers[i].handle = open_handle(LIBRARY, 0);
  for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
  for (int i = 0; i < THREADS; i++) pthread_join(workers[i].thread, NULL);
}

static void one_difference(void) {
  for (int form = PLAIN; form <= FUSED; form++)
    for (int altered = 0; altered < 44; altered++)
      build(slots->pair, common_handle, (struct request){form, 5, altered, MODE_B}), run(slots->pair, common_handle);
  for (int i = 0; i < 40; i++) { /* Equal hashes may put a failure off, so only what runs is compared. */
    build_unchecked(slots->pair, common_handle, (struct request){PLAIN, 1 + i / 2, .mode = MODE_A, .colliding = i % 2}, -1);
    run(slots->pair, common_handle);
  }
}

static void many_shapes(void) {
  struct request favourite = buildable(BACKWARD, common_handle);
  for (int size = 1; size < 3 * capacity + 40; size++) {
    build(slots->pair, common_handle, (struct request){PLAIN, size, .mode = MODE_A});
    int before = plans_built[LIBRARY];
    build(slots->pair, common_handle, favourite), drop(slots->pair);
    CHECK(plans_built[LIBRARY] == before + !capacity); /* The plan that was used longest ago goes first. */
    CHECK(live_descriptors <= 12 * capacity);
  }
  CHECK(!capacity || configs_fetched[LIBRARY] < configs_fetched[ORACLE]);
}

static void short_of_memory(void) {
  for (int size = 1; size < 200; size++) {
    struct request request = {PLAIN, size, .mode = MODE_B, .without_tensor_cores = size % 3 == 0};
    int kind = (int[]){PLAN, PLAN, HEURISTIC, GRAPH, TENSOR}[size % 5];
    build_unchecked(slots->pair, common_handle, request, kind);
    if (kind == PLAN) run(slots->pair, common_handle); /* Both take the next config. */
    build(slots->pair, common_handle, request), run(slots->pair, common_handle);
  }
}

static void ordered_clear(void) {
  void *other = open_handle(LIBRARY, 0);
  struct request fused = buildable(FUSED, other);
  CHECK(clear_is_immediate(input, 4) && !cleared.after && !cleared.is_awaited); /* That plan has run. */
  build(slots->pair, common_handle, fused);
  CHECK(clear_is_immediate(output, 4 * fused.size) && cleared.after == STREAM_BIT(common_handle) && cleared.is_awaited);
  build(slots->pair, other, fused), library.close(other); /* Its stream may be gone too. */
  CHECK(clear_is_immediate(output, 4 * fused.size) && !cleared.after);
}

static void abandoned_plan(void) {
  struct request fused = buildable(FUSED, common_handle);
  build(slots->pair, common_handle, fused); /* It fails before it runs. */
  CHECK(clear_is_immediate(input, 4 * fused.size));
}

/* With a cache of one: three plans are built, one is shared, two are dropped, and one graph is not ours. */
static void counted(void) {
  void *handle = open_handle(LIBRARY, 0);
  struct request one = buildable(PLAIN, common_handle), other = buildable(BACKWARD, common_handle);
  struct request requests[] = {one, one, other, one, buildable(MATMUL, common_handle)};
  for (int i = 0; i < 5; i++) build(slots->pair, handle, requests[i]);
  library.close(handle);
}

static void unload(void) { unloaded = 1; }
static void exit_with_a_live_cache(void) {
  buildable(PLAIN, common_handle);
  CHECK(live_descriptors);
  atexit(unload), exit(0);
}

static void bind_by_dlsym(void) {
  void *program = dlopen(NULL, RTLD_NOW);
#define BIND(field, name) library.field = ortpatch_fast_dlsym(program, #name), CHECK(library.field != name);
  CUDNN_FUNCTIONS(BIND)
  CHECK(ortpatch_fast_dlsym(program, "cudnnGetStream") == cudnnGetStream && !ortpatch_fast_dlsym(program, "absent"));
  int (*query)(void *, int) = ortpatch_fast_dlsym(program, "cudaGetDeviceProperties");
  char properties[1008];
  CHECK(!query(properties, 0) && !query(properties, 0) && property_queries == 1);
}

int main(int count, char **arguments) {
  CHECK(count == 4);
  repaired = !!strcmp(arguments[2], "off"), fastest = !strcmp(arguments[2], "fastest"), capacity = atoi(arguments[3]);
  if (ortpatch_fast_dlsym) bind_by_dlsym();
  for (int i = 0; i < SLOTS; i++) pthread_mutex_init(&slots[i].lock, NULL);
  common_handle = open_handle(LIBRARY, 0);
#define SCENARIO(name) !strcmp(arguments[1], #name) ? name() :
  SCENARIO(sequences) SCENARIO(threads) SCENARIO(one_difference) SCENARIO(many_shapes) SCENARIO(short_of_memory)
  SCENARIO(ordered_clear) SCENARIO(abandoned_plan) SCENARIO(counted) SCENARIO(exit_with_a_live_cache)
  CHECK(!"a known scenario");
  library.close(common_handle);
  for (int i = 0; i < SLOTS; i++) drop(slots[i].pair);
  CHECK(!live_descriptors);
}
