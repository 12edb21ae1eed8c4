/* Chooses a convolution's plan, and examines cuDNN's candidates only until one builds.
 *
 * ORT takes the first candidate that builds. Its one filter is "no tensor cores", which cannot be seen from here. So
 * the frontend is offered two stand-ins. The first claims tensor cores, and stands for the best candidate that builds.
 * The second claims none, and stands for the best that builds without them. Only the one that is built is looked for.
 * `ortpatch hotfix` refuses a provider whose choice depends on anything else. */

enum level { OFF, FAST, FASTEST };
static enum level level;

enum { STAND_INS = 2, MOST_NOTES = 64, REFUSED = -2 };

struct ranking {
  void *heuristic, **candidates;
  int64_t count;
  size_t fetches;
};

static void discard(void **descriptors, int64_t from, int64_t to) {
  for (int64_t i = from; i < to; i++)
    if (descriptors[i]) cudnn.destroy(descriptors[i]);
}

static void forget_ranking(struct proxy *heuristic) {
  struct ranking *ranking = heuristic->ranking;
  discard(ranking->candidates, 0, ranking->count);
  if (ranking->heuristic) cudnn.destroy(ranking->heuristic);
  free(ranking->candidates);
  free(ranking);
  heuristic->ranking = NULL;
}

static int fetch(struct ranking *ranking, int64_t wanted) {
  void **candidates = calloc((size_t)wanted + 1, sizeof *candidates);
  if (!candidates) return OUT_OF_MEMORY;
  int status = OK;
  int64_t count = 0;
  for (int64_t i = 0; status == OK && i < wanted; i++) status = cudnn.create(CONFIG, &candidates[i]);
  if (status == OK)
    status = cudnn.get(ranking->heuristic, HEURISTIC_RESULTS, TYPE_DESCRIPTOR, wanted, &count, candidates);
  count = status != OK ? 0 : count < wanted ? count : wanted;
  discard(candidates, count, wanted);
  discard(ranking->candidates, 0, ranking->count);
  free(ranking->candidates);
  ranking->candidates = candidates;
  ranking->count = count;
  return status;
}

/* cuDNN readies each candidate that it hands out, and hands out only prefixes of its ranking. So ask for ever longer
 * ones, until the ranking holds more than `rank` or is whole. */
static int fetch_up_to(struct ranking *ranking, int64_t rank) {
  static const int64_t prefixes[] = {1, 3, 8, 0};
  int status = OK;
  while (status == OK && rank >= ranking->count && ranking->fetches < sizeof prefixes / sizeof *prefixes) {
    int64_t wanted = prefixes[ranking->fetches++];
    if (!wanted) status = cudnn.get(ranking->heuristic, HEURISTIC_RESULTS, TYPE_DESCRIPTOR, 0, &wanted, NULL);
    if (status == OK && wanted > ranking->count) status = fetch(ranking, wanted);
  }
  return status;
}

/* Asks cuDNN's heuristic. On success the ranking holds a candidate. */
static int rank_candidates(struct proxy *heuristic) {
  int mode = level == FASTEST && heuristic->mode == SLOW_MODE ? QUICK_MODE : heuristic->mode;
  struct ranking *ranking = heuristic->ranking = calloc(1, sizeof *ranking);
  if (!ranking) return OUT_OF_MEMORY;
  void *graph;
  int status = real_of(descriptor_of(only_part(heuristic)), &graph);
  if (status == OK) status = cudnn.create(HEURISTIC, &ranking->heuristic);
  if (status == OK) status = cudnn.set(ranking->heuristic, HEURISTIC_GRAPH, TYPE_DESCRIPTOR, 1, &graph);
  if (status == OK) status = cudnn.set(ranking->heuristic, HEURISTIC_MODE, TYPE_HEURISTIC_MODE, 1, &mode);
  if (status == OK) status = finalize_in_mode(ranking->heuristic, mode);
  if (status == OK) status = fetch_up_to(ranking, 0);
  if (status == OK && !ranking->count) status = NOT_SUPPORTED;
  if (status != OK) forget_ranking(heuristic);
  return status;
}

/* Whether to answer for this heuristic. If cuDNN has no candidate, it is left to say so itself. */
static int takes_over(struct proxy *heuristic) {
  const struct proxy *graph = only_part(heuristic);
  int entries = 0, modes = 0;
  EACH_ENTRY(entry, heuristic) entries++, modes += entry->type == TYPE_HEURISTIC_MODE;
  if (!graph || !graph->cache || graph->convolutions != 1 || entries != 2 || modes != 1) return 0;
  if (!was_accepted(heuristic) && rank_candidates(heuristic) != OK) return 0;
  retain(&(heuristic->cache = graph->cache)->references);
  return 1;
}

static int has_note(void *engine, int attribute, int type, int note, int *found) {
  int notes[MOST_NOTES];
  int64_t count = 0;
  int status = cudnn.get(engine, attribute, type, MOST_NOTES, &count, notes);
  *found = 0;
  for (int64_t i = 0; status == OK && i < count && i < MOST_NOTES; i++) *found |= notes[i] == note;
  return status;
}

enum pass { ANY_ENGINE, PRECOMPILED_ONLY, COMPILED_ONLY };

/* Applies the frontend's tests to `plan->config`, and fills in the rest of `plan` if it builds. */
static int try_candidate(struct plan *plan, const struct proxy *stand_in, enum pass pass, void *handle) {
  int tensor_cores = 0, compiles = 0;
  int64_t count;
  plan->engine = plan->real = NULL;
  int status = cudnn.create(ENGINE, &plan->engine);
  if (status == OK) status = cudnn.get(plan->config, CONFIG_ENGINE, TYPE_DESCRIPTOR, 1, &count, &plan->engine);
  if (status == OK && stand_in->without_tensor_cores)
    status = has_note(plan->engine, ENGINE_NUMERICAL_NOTES, TYPE_NUMERICAL_NOTE, NOTE_TENSOR_CORE, &tensor_cores);
  if (status == OK && pass != ANY_ENGINE)
    status = has_note(plan->engine, ENGINE_BEHAVIOUR_NOTES, TYPE_BEHAVIOUR_NOTE, NOTE_RUNTIME_COMPILATION, &compiles);
  if (status == OK && (tensor_cores || compiles != (pass == COMPILED_ONLY))) status = NOT_SUPPORTED;
  if (status == OK && stand_in->workspace_asked)
    status = cudnn.get(plan->config, CONFIG_WORKSPACE, TYPE_INT64, 1, &count, &plan->workspace_bytes);
  if (status == OK) status = cudnn.create(PLAN, &plan->real);
  if (status == OK) status = cudnn.set(plan->real, PLAN_CONFIG, TYPE_DESCRIPTOR, 1, &plan->config);
  if (status == OK && handle) status = cudnn.set(plan->real, PLAN_HANDLE, TYPE_HANDLE, 1, &handle);
  if (status == OK) status = cudnn.finalize(plan->real);
  if (status == OK) status = cudnn.get(plan->engine, ENGINE_INDEX, TYPE_INT64, 1, &count, &plan->engine_index);
  if (status == OK) status = cudnn.get(plan->real, PLAN_WORKSPACE, TYPE_INT64, 1, &count, &plan->workspace_bytes);
  if (status == OK && plan->workspace_bytes < 0) status = NOT_SUPPORTED;
  if (status != OK) discard((void *[]){plan->real, plan->engine}, 0, 2);
  return status;
}

/* `lasting` is cleared if a better candidate failed for a reason that may pass, such as a lack of memory. */
static int build_best(struct plan *plan, const struct proxy *stand_in, void *handle, int *lasting) {
  struct ranking *ranking = stand_in->source->ranking;
  int status = NOT_SUPPORTED;
  for (enum pass pass = level == FASTEST ? PRECOMPILED_ONLY : ANY_ENGINE;; pass = COMPILED_ONLY) {
    for (int64_t rank = 0;; rank++) {
      int fetched = fetch_up_to(ranking, rank);
      if (fetched != OK) return fetched;
      if (rank >= ranking->count) break;
      plan->config = ranking->candidates[rank];
      status = try_candidate(plan, stand_in, pass, handle);
      if (status == OK) return ranking->candidates[rank] = NULL, OK;
      if (status < BAD_PARAM || status >= INTERNAL_ERROR) *lasting = 0;
    }
    if (pass != PRECOMPILED_ONLY) return status;
  }
}

/* Gives a stand-in its plan, from the cache or from cuDNN. Older frontends name a `handle` for the plan. */
static int resolve(struct proxy *stand_in, void *handle) {
  struct proxy *heuristic = stand_in->source;
  int status = OK, lasting = 1;
  if (heuristic->failure) return heuristic->failure; /* Or the frontend would go on to the second stand-in. */
  if (!stand_in->plan) stand_in->plan = find_plan(heuristic, stand_in->without_tensor_cores);
  if (!stand_in->plan) {
    struct plan *plan = calloc(1, sizeof *plan);
    status = !plan ? OUT_OF_MEMORY : heuristic->ranking ? OK : rank_candidates(heuristic);
    if (status == OK) status = build_best(plan, stand_in, handle, &lasting);
    if (status == OK) {
      plan->references = 1;
      plan->without_tensor_cores = stand_in->without_tensor_cores;
      pthread_mutex_init(&plan->running, NULL);
      retain(&(plan->heuristic = heuristic)->references);
      stand_in->plan = plan;
      if (lasting) keep_plan(plan);
    } else {
      heuristic->failure = status;
      free(plan);
    }
  }
  if (heuristic->ranking) forget_ranking(heuristic);
  return status;
}

/* To name a plan the frontend makes 43 knobs, straight after asking for its engine. A stand-in fills in none. */
static __thread int naming_a_plan;
static struct proxy unused_knob = {.kind = KNOB, .role = STANDING_IN};

static int real_of_stand_in(struct proxy *proxy, void **real) {
  if (proxy == &unused_knob) return BAD_PARAM;
  if (proxy->kind == PLAN) return *real = proxy->plan->real, OK;
  struct proxy *candidate = proxy->kind == ENGINE ? proxy->source : proxy;
  int status = resolve(candidate, NULL);
  if (status == OK) *real = proxy->kind == ENGINE ? candidate->plan->engine : candidate->plan->config;
  return status;
}

/* Returns NOT_RECORDED unless this plan is of a stand-in, on its graph's handle. */
static int finalize_plan(struct proxy *proxy) {
  struct proxy *candidate = only_part(proxy);
  if (!candidate || (proxy->cache && proxy->cache != candidate->source->cache)) return NOT_RECORDED;
  int status = resolve(candidate, proxy->cache ? proxy->cache->handle : NULL);
  if (status != OK) return status;
  retain(&(proxy->plan = candidate->plan)->references);
  proxy->role = STANDING_IN;
  return OK;
}

static int is_blank(const void *descriptor, int kind) {
  const struct proxy *proxy = proxy_of(descriptor);
  return proxy && proxy->kind == kind && proxy->role == RECORDING;
}

static struct proxy *stand_in_for(void *descriptor, struct proxy *source) {
  struct proxy *proxy = proxy_of(descriptor);
  proxy->role = STANDING_IN;
  retain(&(proxy->source = source)->references);
  return proxy;
}

static int64_t offer_candidates(struct proxy *heuristic, int64_t room, void **values) {
  if (!values || room < 1) return STAND_INS;
  int64_t count = room < STAND_INS ? room : STAND_INS;
  for (int i = 0; i < count; i++)
    if (!is_blank(values[i], CONFIG) || (i && values[i] == values[0])) return NOT_RECORDED;
  for (int i = 0; i < count; i++) stand_in_for(values[i], heuristic)->without_tensor_cores = (uint8_t)i;
  return count;
}

#define QUESTION(kind, attribute, type) ((int64_t)(kind) << 40 | (int64_t)(uint32_t)(attribute) << 8 | (uint8_t)(type))

/* Answers what the frontend asks on its way to a plan, with the number of values, REFUSED or NOT_RECORDED.
 * It only holds a candidate's needs against limits that ORT never sets, and only logs its knobs. */
static int64_t answer(struct proxy *proxy, int attribute, int type, int64_t room, void *values) {
  if (proxy->role != (proxy->kind == HEURISTIC ? DESCRIBED : STANDING_IN)) return NOT_RECORDED;
  int wanted = values && room > 0;
  switch (QUESTION(proxy->kind, attribute, type)) {
    case QUESTION(HEURISTIC, HEURISTIC_RESULTS, TYPE_DESCRIPTOR):
      return offer_candidates(proxy, room, values);
    case QUESTION(CONFIG, CONFIG_ENGINE, TYPE_DESCRIPTOR):
      if (!wanted || !is_blank(*(void **)values, ENGINE)) return NOT_RECORDED;
      /* Asked again before the plan is built, it is for a name to log. That costs the frontend 43 descriptors, twice,
       * and it does without when refused. */
      if (proxy->engine_asked && !proxy->plan) return REFUSED;
      proxy->engine_asked = 1;
      naming_a_plan = !!proxy->plan;
      stand_in_for(*(void **)values, proxy);
      return 1;
    case QUESTION(CONFIG, CONFIG_KNOBS, TYPE_DESCRIPTOR):
      naming_a_plan = 0;
      return 0;
    case QUESTION(ENGINE, ENGINE_BEHAVIOUR_NOTES, TYPE_BEHAVIOUR_NOTE):
      return 0;
    case QUESTION(CONFIG, CONFIG_WORKSPACE, TYPE_INT64):
      proxy->workspace_asked = 1;
      if (wanted) *(int64_t *)values = 0;
      return 1;
    case QUESTION(CONFIG, CONFIG_SHARED_MEMORY, TYPE_INT32):
      if (wanted) *(int32_t *)values = 0;
      return 1;
    case QUESTION(ENGINE, ENGINE_NUMERICAL_NOTES, TYPE_NUMERICAL_NOTE):
      if (proxy->source->without_tensor_cores) return 0;
      if (wanted) *(int *)values = NOTE_TENSOR_CORE;
      return 1;
    case QUESTION(ENGINE, ENGINE_INDEX, TYPE_INT64):
      if (wanted) *(int64_t *)values = proxy->source->plan ? proxy->source->plan->engine_index : -1;
      return 1;
    case QUESTION(PLAN, PLAN_WORKSPACE, TYPE_INT64):
      if (wanted) *(int64_t *)values = proxy->plan->workspace_bytes;
      return 1;
  }
  return NOT_RECORDED;
}
