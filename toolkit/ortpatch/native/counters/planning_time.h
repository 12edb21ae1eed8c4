/* Times planning, by the order of a thread's calls to cuDNN.
 *
 * A graph is timed from its first descriptor on, with the frontend's work between the calls. No call says that a graph
 * has failed, so time is added only at a milestone, which shows that the thread is still planning: when a heuristic or
 * a plan has been finalised, or a heuristic destroyed. The clock is not read for the thousands of calls in between.
 *
 * Queries, and destroying the graph that a new one replaces, lie outside that span. Anything may come between those
 * calls, so only their own time is kept. It waits, and is added if a graph adjoins it with no other work in between. */

/* From cudnn_graph.h. The types from ENGINE_DESCRIPTOR to LAST_SEARCH_DESCRIPTOR are made in the search for a plan. */
enum { ENGINE_DESCRIPTOR = 2, LAST_SEARCH_DESCRIPTOR = 9, GRAPH_DESCRIPTOR = 15 };

enum planning_kind { OF_CONVOLUTIONS, OF_ATTENTION, OF_FIRST_GRAPHS, PLANNING_KINDS };
static void count_planning(enum planning_kind kind, uint64_t from_ns, uint64_t to_ns);

/* cuDNN loads its engines for a process's first graph of each kind, and other threads' graphs wait for that. No repair
 * saves that time. This has a bit for each kind of which a plan has been tried. */
static int loaded_kinds;

static __thread struct {
  enum { OUTSIDE, DESCRIBING, SEARCHING, PLANNED } stage;
  uint64_t since_ns, waiting_ns;
  int loaded_kinds; /* When the graph began. */
  int temporaries;  /* Descriptors that the frontend has made to read a finished plan, and not yet destroyed. */
  void *heuristic, *plan, *pack;
} planning;

static enum planning_kind kind_of_graph(void) { return graph.is_attention ? OF_ATTENTION : OF_CONVOLUTIONS; }

static void add_planning(uint64_t from_ns, uint64_t to_ns) {
  enum planning_kind kind = kind_of_graph();
  count_planning(planning.loaded_kinds & 1 << kind ? kind : OF_FIRST_GRAPHS, from_ns, to_ns);
  planning.since_ns = to_ns;
  planning.waiting_ns = 0;
}

static void leave_planning(void) {
  planning.stage = OUTSIDE;
  planning.waiting_ns = planning.temporaries = 0;
  planning.heuristic = planning.plan = NULL;
}

static void begin_graph(void) {
  uint64_t waiting_ns = planning.waiting_ns;
  leave_planning();
  planning.stage = DESCRIBING;
  planning.since_ns = now_ns() - waiting_ns;
  planning.loaded_kinds = __atomic_load_n(&loaded_kinds, __ATOMIC_RELAXED);
}

static void time_query(uint64_t spent_ns) { planning.waiting_ns += spent_ns; }

/* Comes before `note_descriptor`, for which a variant pack ends attention. */
static void before_create(int type) {
  if (type == VARIANT_PACK) {
    if (planning.stage == PLANNED) add_planning(planning.since_ns, planning.since_ns + planning.waiting_ns);
    leave_planning();
    return;
  }
  int is_for_search = type >= ENGINE_DESCRIPTOR && type <= LAST_SEARCH_DESCRIPTOR;
  if (planning.stage == OUTSIDE || (planning.stage != DESCRIBING && !is_for_search)) begin_graph();
  if (type == GRAPH_DESCRIPTOR || type == HEURISTIC_DESCRIPTOR || type == PLAN_DESCRIPTOR) planning.stage = SEARCHING;
  if (planning.stage == PLANNED) planning.temporaries++;
}

static void after_create(int type, void *descriptor) {
  if (type == HEURISTIC_DESCRIPTOR) planning.heuristic = descriptor;
  if (type == PLAN_DESCRIPTOR) planning.plan = descriptor;
  if (type == VARIANT_PACK) planning.pack = descriptor;
}

static int timed_finalize(int (*finalize)(void *), void *descriptor) {
  int status = finalize(descriptor);
  if (!descriptor) return status;
  if (descriptor == planning.heuristic || descriptor == planning.plan) add_planning(planning.since_ns, now_ns());
  if (descriptor == planning.plan) {
    __atomic_fetch_or(&loaded_kinds, 1 << kind_of_graph(), __ATOMIC_RELAXED);
    planning.plan = NULL;
    if (status == 0) planning.stage = PLANNED, planning.temporaries = 0;
  } else if (status != 0 && planning.stage == DESCRIBING) {
    leave_planning(); /* Or the next graph would be taken for more of this one. */
  }
  return status;
}

static int timed_destroy(int (*destroy)(void *), void *descriptor) {
  if (descriptor == planning.pack) {
    planning.pack = NULL;
    return destroy(descriptor);
  }
  int is_heuristic = descriptor == planning.heuristic;
  if (is_heuristic) planning.heuristic = NULL;
  if (planning.stage == DESCRIBING || planning.stage == SEARCHING) {
    if (is_heuristic && descriptor) add_planning(planning.since_ns, now_ns());
    return destroy(descriptor);
  }
  if (planning.temporaries) {
    planning.temporaries--;
    return destroy(descriptor);
  }
  uint64_t started = now_ns();
  int status = destroy(descriptor);
  planning.waiting_ns += now_ns() - started;
  return status;
}
