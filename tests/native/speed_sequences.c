/* Scenarios for the speed repair's library.
 * Arguments: a scenario, and the level and cache size that the library should be working with. */
#include <dlfcn.h>

#include "remembering.h"

enum { SLOTS = 6, THREADS = 4 };
static struct { pthread_mutex_t lock; node_pair pair; } slots[SLOTS]; /* ORT locks a node, and any thread may run it. */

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
  int went_on = 0;
  for (int size = 1; size < 200; size++) {
    struct request request = {PLAIN, size, .mode = MODE_B, .without_tensor_cores = size % 3 == 0};
    int kind = (int[]){PLAN, PLAN, HEURISTIC, GRAPH, TENSOR}[size % 5];
    build_unchecked(slots->pair, common_handle, request, kind);
    if (kind == PLAN && !fastest) run(slots->pair, common_handle); /* Both take the next config. */
    struct node unlucky = slots->pair[LIBRARY];
    build(slots->pair, common_handle, request), run(slots->pair, common_handle);
    went_on += kind == PLAN && unlucky.plan && unlucky.outcome.workspace != slots->pair[LIBRARY].outcome.workspace;
  }
  CHECK(went_on > 20);
}

static void ordered_clear(void) {
  void *other = open_handle(LIBRARY, 0);
  struct request fused = buildable(FUSED, other);
  CHECK(clear_is_immediate(input, 4) && !cleared.after && !cleared.is_awaited); /* That plan has run. */
  build(slots->pair, common_handle, fused);
  CHECK(clear_is_immediate(output, 4 * fused.size) && cleared.after == STREAM_BIT(common_handle) && cleared.is_awaited);
  build(slots->pair, other, fused), library.close(other); /* Its stream may be gone too. */
  CHECK(clear_is_immediate(output, 4 * fused.size) && !cleared.after);
  CHECK(open_handle(LIBRARY, 0) == other); /* Another session gets its address. */
  CHECK(clear_is_immediate(output, 4 * fused.size) && !cleared.after);
  library.close(other);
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
  SCENARIO(second_time) SCENARIO(one_graph_in_every_search) SCENARIO(a_handle_for_each_request) SCENARIO(full_memory)
  SCENARIO(full_memory_on_many_threads) SCENARIO(no_memory) SCENARIO(failed_rebuild) SCENARIO(too_many_knobs)
  SCENARIO(a_failure_at_every_call) SCENARIO(fetches_follow_earlier_sizes) SCENARIO(a_busy_stream)
  SCENARIO(a_library_that_loads_later)
  CHECK(!"a known scenario");
  library.close(common_handle);
  for (int i = 0; i < SLOTS; i++) drop(slots[i].pair);
  CHECK(!live_descriptors);
}
