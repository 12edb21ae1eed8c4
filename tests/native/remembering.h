/* Scenarios for the choices that the library remembers. `build` and `run` hold every result to a fresh one. */
#include <semaphore.h>
#include <time.h>

#include "node_pairs.h"

/* Weak, since the test on Arm has no sanitizer, and leaves out the one scenario that calls it. */
__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void);

/* Seeded. Every search, filter and understood form comes up. */
static struct request some_request(int number) {
  uint64_t seed = scramble(number, 7);
  return (struct request){(seed >> 8) % INVALID, 1 + number, .mode = MODE_B + (seed >> 16) % 3,
                          .without_tensor_cores = seed >> 24 & 1, .old_frontend = seed >> 25 & 1};
}

/* On a handle of its own, which has no plan yet. Returns the heuristics that the library ran, or -1 if ORT fails. */
static int heuristics_for(struct request request, int device) {
  node_pair pair = {0};
  void *handle = open_handle(LIBRARY, device);
  int before = heuristics_run, has_plan = build(pair, handle, request);
  run(pair, handle), drop(pair), library.close(handle);
  return has_plan ? heuristics_run - before : -1;
}

static void second_time(void) {
  for (int number = 0; number < 600; number++) {
    struct request request = some_request(number);
    if (heuristics_for(request, 0) < 0) continue;
    CHECK(heuristics_for(request, 0) == 0);
    CHECK(heuristics_for(request, 1) != 0); /* Another device knows nothing of it. */
    CHECK(heuristics_for(request, 0) == 0 && heuristics_for(request, 1) <= 0);
  }
}

static void one_graph_in_every_search(void) {
  for (int number = 0; number < 60; number++)
    for (int turn = 0; turn < 24; turn++) {
      struct request request = some_request(number);
      request.mode = MODE_B + turn % 3, request.without_tensor_cores = turn / 3 % 2, request.old_frontend = turn / 6 % 2;
      CHECK(heuristics_for(request, 0) <= 0 || turn < 12);
    }
}

enum { SERVED = 30 };
static int is_seen[SERVED][2]; /* By request and device. */
static void *serve(void *first) {
  for (int turn = 0; turn < 4 * SERVED; turn++) {
    int number = ((intptr_t)first + turn) % SERVED, device = turn / SERVED % 2;
    int was_seen = __atomic_load_n(&is_seen[number][device], __ATOMIC_RELAXED);
    CHECK(heuristics_for(some_request(number), device) <= 0 || !was_seen);
    __atomic_store_n(&is_seen[number][device], 1, __ATOMIC_RELAXED);
  }
  return NULL;
}
static void on_many_threads(void *(*work)(void *)) {
  pthread_t threads[8];
  for (intptr_t i = 0; i < 8; i++) CHECK(!pthread_create(&threads[i], NULL, work, (void *)(i / 2 * 3)));
  for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
}
static void a_handle_for_each_request(void) { on_many_threads(serve); }

/* These two need a memory of 1 MB, of which the table takes a quarter. */
enum { MEGABYTE = 1000000, TABLE = 1 << 18, TOO_MANY = 2400 };
static void *crowd(void *first) {
  for (int turn = 0; turn < TOO_MANY / 8; turn++) heuristics_for(some_request((intptr_t)first * 200 + turn), turn % 2);
  return NULL;
}
static void full_memory_on_many_threads(void) { on_many_threads(crowd); }
static void full_memory(void) {
  size_t before = __sanitizer_get_current_allocated_bytes();
  struct request favourite = buildable(BACKWARD, common_handle), once = buildable(PLAIN, common_handle);
  for (int number = 100; number < TOO_MANY; number++) {
    heuristics_for(some_request(number), 0);
    if (number % 100 == 0) CHECK(heuristics_for(favourite, 0) == 0); /* What was used longest ago goes first. */
  }
  size_t used = __sanitizer_get_current_allocated_bytes() - before;
  CHECK(used > MEGABYTE / 2 && TABLE + used <= MEGABYTE);
  CHECK(heuristics_for(once, 0) > 0 && heuristics_for(once, 0) == 0);
}

static void no_memory(void) {
  struct request request = buildable(PLAIN, common_handle);
  CHECK(heuristics_for(request, 0) > 0 && heuristics_for(request, 0) > 0);
}

static void failed_rebuild(void) {
  for (int number = 0; number < 200; number++) {
    struct request request = some_request(number);
    if (heuristics_for(request, 0) < 0) continue;
    refuses_made_configs = 1;
    CHECK(heuristics_for(request, 0) > 0);
    refuses_made_configs = 0, misreads_made_configs = 1; /* Its workspace gives such a config away. */
    heuristics_for(request, 0);
    misreads_made_configs = 0;
    CHECK(heuristics_for(request, 0) == 0);
  }
}

static void too_many_knobs(void) {
  extra_knobs = 30;
  for (int size = 1; size < 30; size++) {
    struct request request = {PLAIN, size, .mode = MODE_B};
    if (heuristics_for(request, 0) < 0) continue;
    int before = plans_built[LIBRARY];
    CHECK(heuristics_for(request, 0) > 0 && plans_built[LIBRARY] == before + 1); /* None from a part of its knobs. */
  }
}

/* Fails the library's nth call to cuDNN, if it makes that many. */
static void plan_with_a_failure(struct request request, void *handle, int nth) {
  struct node unlucky = {request};
  node = &unlucky, side = LIBRARY, calls_until_failure = nth;
  make_plan(handle, choose_as_ort);
  calls_until_failure = 0;
  destroy_from(0);
}
static void a_failure_at_every_call(void) {
  for (int nth = 1; nth < 50; nth++)
    for (int number = 12 * nth; number < 12 * nth + 12; number++) {
      struct request request = some_request(number);
      node_pair pair = {0};
      void *handle = open_handle(LIBRARY, 0);
      if (number % 4 == 0) heuristics_for(request, 0); /* Then it is the rebuild that fails. */
      plan_with_a_failure(request, handle, nth);
      build(pair, handle, request), run(pair, handle), drop(pair), library.close(handle);
      heuristics_for(request, 0);
    }
}

static void a_library_that_loads_later(void) {
  passing_status = SUBLIBRARY_UNAVAILABLE;
  for (int number = 0; number < 100; number++) {
    node_pair pair = {0};
    void *handle = open_handle(LIBRARY, 0);
    build_unchecked(pair, handle, some_request(number), PLAN), drop(pair), library.close(handle);
    heuristics_for(some_request(number), 0);
  }
}

/* The hint for one layer's fetches is always that of another size. */
static void fetches_follow_earlier_sizes(void) {
  fit_rank = 9;
  for (int size = 1; size < 20; size++) {
    int before = configs_fetched[LIBRARY];
    heuristics_for((struct request){PLAIN, 1, .length = size, .mode = MODE_A, .without_tensor_cores = 1}, 0);
    CHECK(configs_fetched[LIBRARY] - before == (size == 1 ? 1 + 3 + 8 + MOST_CONFIGS : 10));
  }
  for (int size = 20; size < 60; size++) {
    fit_rank = 1 + scramble(size, 0) % (MOST_CONFIGS - 1);
    heuristics_for((struct request){PLAIN, 1, .length = size, .mode = MODE_A, .without_tensor_cores = 1}, 0);
  }
  fit_rank = 2, longest_fetch = 3; /* A hint that is too long for cuDNN. */
  CHECK(heuristics_for((struct request){PLAIN, 1, .length = 60, .mode = MODE_A, .without_tensor_cores = 1}, 0) == 1);
}

static sem_t is_waiting, may_go_on;
static void wait_in_stream(void) {
  during_synchronize = NULL;
  sem_post(&is_waiting);
  struct timespec deadline = {time(NULL) + 20}; /* Only a library that stalls ever reaches it. */
  CHECK(!sem_timedwait(&may_go_on, &deadline));
}
static struct request busy_request;
static void *clear_on_a_busy_stream(void *handle) {
  node_pair pair = {0};
  build(pair, handle, busy_request);
  during_synchronize = wait_in_stream;
  CHECK(clear_is_immediate(output, 4) && cleared.after == STREAM_BIT(handle));
  return drop(pair), NULL;
}
static void *close_handle(void *handle) { return library.close(handle), NULL; }
/* While one session waits for its stream, others come, plan and go. Its own handle closes only afterwards. */
static void a_busy_stream(void) {
  pthread_t clearer, closer;
  void *handle = open_handle(LIBRARY, 0);
  busy_request = buildable(FUSED, common_handle);
  sem_init(&is_waiting, 0, 0), sem_init(&may_go_on, 0, 0);
  CHECK(!pthread_create(&clearer, NULL, clear_on_a_busy_stream, handle) && !sem_wait(&is_waiting));
  CHECK(!pthread_create(&closer, NULL, close_handle, handle));
  for (int number = 0; number < 50; number++) heuristics_for(some_request(number), 0);
  sem_post(&may_go_on);
  pthread_join(clearer, NULL), pthread_join(closer, NULL);
}
