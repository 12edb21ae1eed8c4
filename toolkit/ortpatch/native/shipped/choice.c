#include "shipped/choice.h"

#include "shipped/proxy.h"
#include "shipped/runtime.h"
#include "shipped/settings.h"

enum { RELAXED_NUMERICS = DOWN_CONVERTS_INPUTS | REDUCES_PRECISION | NONDETERMINISTIC, MOST_WALKS = 6 };

/* One walk down the ranking of a mode. */
struct walk {
  int mode;
  bool bars_tensor_cores, bars_compiling;
  bool is_stocks;       /* Stock ORT makes the same walk, until this one passes over an engine. */
  bool precedes_stocks; /* It is tried before stock's walk, in the hope of avoiding that. */
};

/* On these GPUs mode B gives mode A's ranking, and as quickly. Only speed depends on this list. */
static bool is_mode_b_cheap(void) {
  int device, major, minor;
  if (cudaGetDevice(&device) || cudaDeviceGetAttribute(&major, CAPABILITY_MAJOR, device) ||
      cudaDeviceGetAttribute(&minor, CAPABILITY_MINOR, device))
    return false;
  int version = 10 * major + minor;
  return version == 75 || version == 86 || version == 89 || version == 120;
}

static bool tries_mode_a(const struct request *request) {
  struct operations operations = description_operations(request->graph);
  /* For these, mode A's engine can lose as much time on every run as mode B costs once. */
  bool is_ranked_badly =
      operations.transposed_depthwise || (operations.transposed && operations.spatial_dimensions == 3);
  return settings_level() == FASTEST && request->mode == MODE_B && !is_ranked_badly;
}

static bool adds_mode_b(const struct request *request) {
  return settings_level() == FASTEST && request->mode != MODE_B;
}

static int list_walks(const struct request *request, enum filter filter, struct walk walks[MOST_WALKS]) {
  bool is_fastest = settings_level() == FASTEST, is_filtered = filter != ANY_ENGINE;
  const struct walk as_asked = {
      .mode = request->mode, .bars_tensor_cores = is_filtered, .is_stocks = filter != DROPPED_FILTER};
  const struct walk mode_a = {
      .mode = MODE_A, .bars_tensor_cores = is_filtered, .bars_compiling = true, .precedes_stocks = true};
  const struct walk mode_b = {.mode = MODE_B, .bars_tensor_cores = is_filtered, .bars_compiling = true};
  const struct walk fallback = {.mode = MODE_FALLBACK, .bars_tensor_cores = true};
  const struct walk unfiltered = {.mode = request->mode, .is_stocks = true};
  struct walk precompiled = as_asked;
  precompiled.bars_compiling = true;

  int count = 0;
  if (tries_mode_a(request)) walks[count++] = mode_a;
  if (is_fastest) walks[count++] = precompiled;
  walks[count++] = as_asked;
  /* If nothing has built so far, stock would fail, drop its filter, or give up a fusion. Giving up a fusion
   * does no harm, so only the other two are worth the cost of mode B. */
  bool is_only_fusion = !is_filtered && description_operations(request->graph).fused;
  if (adds_mode_b(request) && !is_only_fusion) walks[count++] = mode_b;
  if (is_fastest && is_filtered && request->mode != MODE_FALLBACK) walks[count++] = fallback;
  if (filter == DROPPED_FILTER) walks[count++] = unfiltered;
  return count;
}

static int config_at(struct request *request, int mode, int64_t rank, struct engine_config **config) {
  struct ranking **ranking = &request->rankings[mode];
  if (!*ranking) {
    void *graph;
    int status = proxy_real(description_descriptor(request->graph), &graph);
    if (status == OK) status = ranking_open(graph, mode, ranking);
    if (status != OK) return status;
  }
  return ranking_at(*ranking, rank, config);
}

static bool has_config(struct request *request, int mode) {
  struct engine_config *best;
  return config_at(request, mode, 0, &best) == OK && best;
}

bool choice_exists(struct request *request) {
  return (tries_mode_a(request) && has_config(request, MODE_A)) || has_config(request, request->mode) ||
         (adds_mode_b(request) && has_config(request, MODE_B));
}

/* Only cuDNN's BAD_PARAM and NOT_SUPPORTED families of statuses are sure to recur for the same graph. */
static int noting_failure(int status, bool *lasting) {
  if (status < BAD_PARAM || status >= INTERNAL_ERROR) *lasting = false;
  return status;
}

static int build_first(struct request *request, struct walk walk, struct plan_recipe recipe,
                       struct plan **plan, bool *lasting) {
  int status = NOT_SUPPORTED;
  for (int64_t rank = 0;; rank++) {
    struct engine_config *next;
    int fetched = config_at(request, walk.mode, rank, &next);
    if (fetched != OK) return noting_failure(fetched, lasting);
    if (!next) return status;
    if (walk.bars_tensor_cores && next->notes.numerical & TENSOR_CORES) continue;
    bool relaxes_numerics = !walk.is_stocks && next->notes.numerical & RELAXED_NUMERICS;
    /* Stock may well choose this engine, and the next best can be several times slower. Where mode B is
     * cheap, end this walk, so that stock's own decides. */
    if (relaxes_numerics && walk.precedes_stocks && is_mode_b_cheap()) return status;
    if (relaxes_numerics || (walk.bars_compiling && next->notes.behaviour & COMPILES)) {
      walk.is_stocks = false;
      continue;
    }
    status = plan_build(request->graph, next, recipe, plan);
    if (status == OK) return OK;
    noting_failure(status, lasting);
  }
}

int choice_build(struct request *request, enum filter filter, struct plan_recipe recipe, struct plan **plan,
                 bool *lasting) {
  struct walk walks[MOST_WALKS];
  int count = list_walks(request, filter, walks), status = NOT_SUPPORTED;
  *lasting = true;
  for (int i = 0; status != OK && i < count; i++)
    status = build_first(request, walks[i], recipe, plan, lasting);
  return status;
}

void choice_forget(struct request *request) {
  for (int mode = 0; mode < MODES; mode++) {
    if (request->rankings[mode]) ranking_close(request->rankings[mode]);
    request->rankings[mode] = NULL;
  }
}
