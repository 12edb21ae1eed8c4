#include "shipped/choice.h"

#include "shipped/runtime.h"
#include "shipped/settings.h"

enum { RELAXED_NUMERICS = DOWN_CONVERTS_INPUTS | REDUCES_PRECISION | NONDETERMINISTIC };
enum { ASKED = -1 }; /* The mode that ORT asked for. */

/* What may hold for a request. */
enum condition {
  AT_FASTEST = 1 << 0,
  MODE_A_WILL_DO = 1 << 1, /* ORT asked for mode B, and mode A ranks this kind of convolution well. */
  MODE_B_IS_WORTH_ASKING = 1 << 2,
  FALLBACK_IS_WORTH_ASKING = 1 << 3,
  FILTER_WAS_DROPPED = 1 << 4,
};

/* A walk goes down one ranking, and takes the first config that builds. It passes over relaxed numerics,
 * unless it is the walk that stock makes and has passed over nothing else. */
static const struct walk {
  int when; /* All of these conditions must hold. */
  int mode;
  bool bars_compiling, drops_filter;
} walks[] = {
    /* The quick ranking, in place of the slow one. */
    {.when = AT_FASTEST | MODE_A_WILL_DO, .mode = MODE_A, .bars_compiling = true},
    /* The ranking that ORT asked for, at first without the engines that compile. */
    {.when = AT_FASTEST, .mode = ASKED, .bars_compiling = true},
    {.mode = ASKED},
    /* Stock would now fail, or allow tensor cores against `use_tf32=0`. */
    {.when = AT_FASTEST | MODE_B_IS_WORTH_ASKING, .mode = MODE_B, .bars_compiling = true},
    /* The fallback list has had an engine without tensor cores in every real ranking. */
    {.when = AT_FASTEST | FALLBACK_IS_WORTH_ASKING, .mode = MODE_FALLBACK},
    /* Stock's choice in ORT's retry. */
    {.when = FILTER_WAS_DROPPED, .mode = ASKED, .drops_filter = true},
};
enum { WALKS = sizeof walks / sizeof *walks };

static bool applies(struct walk walk, const struct request *request, enum filter filter) {
  struct operations operations = description_operations(request->graph);
  /* For these, mode A's engine can lose as much time on every run as mode B costs once. */
  bool is_ranked_badly =
      operations.transposed_depthwise || (operations.transposed && operations.spatial_dimensions == 3);
  /* If such a graph gets no plan, ORT gives up the fusion, which does no harm. */
  bool is_only_fusion = operations.fused && filter == ANY_ENGINE;
  int holding = 0;
  if (settings_level() == FASTEST) holding |= AT_FASTEST;
  /* Never in place of the fallback list: that has no tensor cores, so mode A would lower the precision. */
  if (request->mode == MODE_B && !is_ranked_badly) holding |= MODE_A_WILL_DO;
  if (request->mode != MODE_B && !is_only_fusion) holding |= MODE_B_IS_WORTH_ASKING;
  if (request->mode != MODE_FALLBACK && filter != ANY_ENGINE) holding |= FALLBACK_IS_WORTH_ASKING;
  if (filter == DROPPED_FILTER) holding |= FILTER_WAS_DROPPED;
  return (walk.when & holding) == walk.when;
}

/* On these GPUs mode B gives mode A's ranking, and as quickly. Only speed depends on this list. */
static bool is_mode_b_cheap(int device) {
  int major, minor;
  if (cudaDeviceGetAttribute(&major, CAPABILITY_MAJOR, device) ||
      cudaDeviceGetAttribute(&minor, CAPABILITY_MINOR, device))
    return false;
  int version = 10 * major + minor;
  return version == 75 || version == 86 || version == 89 || version == 120;
}

static int config_at(struct request *request, struct walk walk, int64_t rank, struct engine_config **config) {
  int mode = walk.mode == ASKED ? request->mode : walk.mode;
  struct ranking **ranking = &request->rankings[mode];
  int status = *ranking ? OK : ranking_open(request->graph, mode, ranking);
  return status == OK ? ranking_at(*ranking, rank, config) : status;
}

/* Only cuDNN's BAD_PARAM and NOT_SUPPORTED families of statuses recur for the same graph. */
static int noting_failure(int status, enum lifetime *lifetime) {
  bool lacks_library = status == PREREQUISITE_MISSING || status == SUBLIBRARY_UNAVAILABLE;
  if (lacks_library && *lifetime == WHOLE_PROCESS) *lifetime = ONE_HANDLE;
  if (status < BAD_PARAM || status >= INTERNAL_ERROR) *lifetime = ONE_NODE;
  return status;
}

bool choice_exists(struct request *request, enum lifetime *lifetime) {
  *lifetime = WHOLE_PROCESS;
  for (int i = 0; i < WALKS; i++) {
    if (!applies(walks[i], request, ANY_ENGINE)) continue;
    struct engine_config *best;
    int status = config_at(request, walks[i], 0, &best);
    if (status == OK && best) return true;
    if (status != OK) noting_failure(status, lifetime);
  }
  return false;
}

static int build_first(struct request *request, struct walk walk, enum filter filter,
                       struct plan_recipe recipe, struct plan **plan, enum lifetime *lifetime) {
  bool bars_tensor_cores = filter != ANY_ENGINE && !walk.drops_filter;
  bool is_stocks = walk.mode == ASKED && walk.drops_filter == (filter == DROPPED_FILTER);
  int status = NOT_SUPPORTED;
  for (int64_t rank = 0;; rank++) {
    struct engine_config *next;
    int fetched = config_at(request, walk, rank, &next);
    if (fetched != OK) return noting_failure(fetched, lifetime);
    if (!next) return status;
    if (bars_tensor_cores && next->notes.numerical & TENSOR_CORES) continue;
    bool relaxes_numerics = !is_stocks && next->notes.numerical & RELAXED_NUMERICS;
    /* Stock may well choose this engine, and the next best can be several times slower. Where mode B is
     * cheap, end this walk, so that stock's own decides. */
    if (relaxes_numerics && walk.mode == MODE_A && is_mode_b_cheap(request->device)) return status;
    if (relaxes_numerics || (walk.bars_compiling && next->notes.behaviour & COMPILES)) {
      is_stocks = false;
      continue;
    }
    status = plan_build(request->graph, next, recipe, plan);
    if (status == OK) return OK;
    noting_failure(status, lifetime);
  }
}

int choice_build(struct request *request, enum filter filter, struct plan_recipe recipe, struct plan **plan,
                 enum lifetime *lifetime) {
  int status = NOT_SUPPORTED;
  *lifetime = WHOLE_PROCESS;
  for (int i = 0; status != OK && i < WALKS; i++)
    if (applies(walks[i], request, filter))
      status = build_first(request, walks[i], filter, recipe, plan, lifetime);
  return status;
}

void choice_close_rankings(struct request *request) {
  for (int mode = 0; mode < MODES; mode++) {
    if (request->rankings[mode]) ranking_close(request->rankings[mode]);
    request->rankings[mode] = NULL;
  }
}
