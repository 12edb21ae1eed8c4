#include "shipped/choice.h"

#include "shipped/proxy.h"
#include "shipped/runtime.h"
#include "shipped/settings.h"

enum { LIBERTIES = DOWN_CONVERTS_INPUTS | REDUCES_PRECISION | NONDETERMINISTIC, MOST_WALKS = 6 };

/* One walk down the ranking of a mode. */
struct walk {
  int mode;
  bool bars_tensor_cores, bars_compiling;
  bool is_stocks;       /* Stock ORT makes the same walk, until this one passes over an engine. */
  bool precedes_stocks; /* It stands in for stock's walk, which comes next. */
};

/* On these GPUs the slow mode gives the quick one's ranking, and as quickly. Only speed depends on this list.
 */
static bool is_slow_mode_quick(void) {
  int device, major, minor;
  if (cudaGetDevice(&device) || cudaDeviceGetAttribute(&major, CAPABILITY_MAJOR, device) ||
      cudaDeviceGetAttribute(&minor, CAPABILITY_MINOR, device))
    return false;
  int version = 10 * major + minor;
  return version == 75 || version == 86 || version == 89 || version == 120;
}

static bool tries_quick_mode(const struct request *request) {
  struct operations held = description_operations(request->graph);
  /* The quick mode's choice for these can lose as much on each run as the slow mode costs once. */
  bool is_ranked_badly = held.transposed_depthwise || (held.transposed && held.spatial_dimensions == 3);
  return settings_level() == FASTEST && request->mode == SLOW_MODE && !is_ranked_badly;
}

static bool adds_slow_mode(const struct request *request) {
  return settings_level() == FASTEST && request->mode != SLOW_MODE;
}

static int list_walks(const struct request *request, enum filter filter, struct walk walks[MOST_WALKS]) {
  bool is_fastest = settings_level() == FASTEST, is_filtered = filter != ANY_ENGINE;
  const struct walk as_asked = {
      .mode = request->mode, .bars_tensor_cores = is_filtered, .is_stocks = filter != DROPPED_FILTER};
  const struct walk quick = {
      .mode = QUICK_MODE, .bars_tensor_cores = is_filtered, .bars_compiling = true, .precedes_stocks = true};
  const struct walk slow = {.mode = SLOW_MODE, .bars_tensor_cores = is_filtered, .bars_compiling = true};
  const struct walk fallback = {.mode = FALLBACK_MODE, .bars_tensor_cores = true};
  const struct walk unfiltered = {.mode = request->mode, .is_stocks = true};
  struct walk precompiled = as_asked;
  precompiled.bars_compiling = true;

  int count = 0;
  if (tries_quick_mode(request)) walks[count++] = quick;
  if (is_fastest) walks[count++] = precompiled;
  walks[count++] = as_asked;
  /* Here stock would fail, drop its filter, or give up a fusion. Only the last does no harm. */
  bool is_only_fusion = !is_filtered && description_operations(request->graph).fused;
  if (adds_slow_mode(request) && !is_only_fusion) walks[count++] = slow;
  if (is_fastest && is_filtered && request->mode != FALLBACK_MODE) walks[count++] = fallback;
  if (filter == DROPPED_FILTER) walks[count++] = unfiltered;
  return count;
}

static int contender_at(struct request *request, int mode, int64_t rank, struct contender **contender) {
  struct ranking **ranking = &request->rankings[mode];
  if (!*ranking) {
    void *graph;
    int status = proxy_real(description_descriptor(request->graph), &graph);
    if (status == OK) status = ranking_open(graph, mode, ranking);
    if (status != OK) return status;
  }
  return ranking_at(*ranking, rank, contender);
}

static bool has_contender(struct request *request, int mode) {
  struct contender *best;
  return contender_at(request, mode, 0, &best) == OK && best;
}

bool choice_exists(struct request *request) {
  return (tries_quick_mode(request) && has_contender(request, QUICK_MODE)) ||
         has_contender(request, request->mode) ||
         (adds_slow_mode(request) && has_contender(request, SLOW_MODE));
}

static int noting_failure(int status, bool *lasting) {
  if (status < BAD_PARAM || status >= INTERNAL_ERROR) *lasting = false;
  return status;
}

static int build_first(struct request *request, struct walk walk, struct plan_recipe recipe,
                       struct plan **plan, bool *lasting) {
  int status = NOT_SUPPORTED;
  for (int64_t rank = 0;; rank++) {
    struct contender *next;
    int fetched = contender_at(request, walk.mode, rank, &next);
    if (fetched != OK) return noting_failure(fetched, lasting);
    if (!next) return status;
    if (walk.bars_tensor_cores && next->notes.numerical & TENSOR_CORES) continue;
    bool takes_liberty = !walk.is_stocks && next->notes.numerical & LIBERTIES;
    /* Stock may well choose it, and the next best can be several times slower. */
    if (takes_liberty && walk.precedes_stocks && is_slow_mode_quick()) return status;
    if (takes_liberty || (walk.bars_compiling && next->notes.behaviour & COMPILES)) {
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
