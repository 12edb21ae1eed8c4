/* The rule of the level `fastest`. The library walks down rankings and stops early. This looks at every config of every
 * ranking, says of each by itself whether it may be taken and how welcome it is, and takes the most welcome. */
#include "frontend.h"

struct option {
  struct descriptor *config;
  int mode, builds, is_barred, is_relaxed, compiles;
  int is_stocks;                         /* Unrepaired ORT takes this very config. */
  int follows_relaxed, follows_compiling; /* Such a config, which is not barred, is ranked above it. */
};
enum welcome { QUICKLY_RANKED, PRECOMPILED, AS_ASKED, SLOWLY_RANKED, OF_THE_FALLBACK_LIST, LAST_RESORT, NEVER };

static enum welcome welcome_of(struct option option, struct attempt attempt) {
  int wants_precision = attempt.is_filtered || attempt.was_filtered, is_mode_b_cheap = current_device == 1;
  if (!option.builds) return NEVER;
  /* Nothing is less exact, or less repeatable, than stock's own choice. */
  if (option.is_barred || option.is_relaxed) {
    if (!option.is_stocks) return NEVER;
    if (attempt.was_filtered) return LAST_RESORT;
    return option.compiles || option.follows_compiling ? AS_ASKED : PRECOMPILED;
  }
  if (option.mode == attempt.mode) return option.compiles ? AS_ASKED : PRECOMPILED;
  if (option.mode == MODE_FALLBACK) return wants_precision ? OF_THE_FALLBACK_LIST : NEVER;
  /* A ranking that ORT did not ask for never costs a compilation. */
  if (option.compiles) return NEVER;
  if (option.mode == MODE_B) return wants_precision || !node->outcome.is_fused ? SLOWLY_RANKED : NEVER;
  return attempt.mode == MODE_B && !(is_mode_b_cheap && option.follows_relaxed) ? QUICKLY_RANKED : NEVER;
}

/* Those of one ranking, best first. Returns how many there are. */
static int list_options(struct attempt attempt, int mode, struct option *options) {
  void *configs[MOST_CONFIGS];
  int count = rank(attempt.graph, mode, configs), stock_has_chosen = mode != attempt.mode;
  struct option option = {.mode = mode};
  for (int i = 0; i < count; i++) {
    struct engine_config examined = examine(option.config = configs[i]);
    option.builds = !IS_REFUSED(option.config) && !HIDES_WORKSPACE(option.config);
    option.is_barred = (attempt.is_filtered || attempt.was_filtered) && examined.notes & TENSOR_CORES;
    option.is_relaxed = !!(examined.notes & RELAXED_NUMERICS), option.compiles = examined.behaviour & COMPILING;
    option.is_stocks = !stock_has_chosen && option.builds && !(attempt.is_filtered && option.is_barred);
    options[i] = option;
    stock_has_chosen |= option.is_stocks;
    option.follows_relaxed |= option.is_relaxed && !option.is_barred;
    option.follows_compiling |= option.compiles && !option.is_barred;
  }
  return count;
}

static enum stage choose_by_the_rule(struct attempt attempt) {
  struct option options[3 * MOST_CONFIGS];
  int count = 0, is_ranked = node->outcome.is_fused;
  for (int mode = MODE_B; mode <= MODE_A; mode++) {
    int more = list_options(attempt, mode, options + count);
    count += more;
    is_ranked |= more && (mode == attempt.mode || mode == MODE_B || (mode == MODE_A && attempt.mode == MODE_B));
  }
  if (!is_ranked) return choose_as_ort(attempt); /* cuDNN must report that itself. */
  struct option best = {0};
  for (int i = 0; i < count; i++)
    if (welcome_of(options[i], attempt) < welcome_of(best, attempt)) best = options[i];
  if (best.config) return CHECK(builds(best.config, attempt.handle)), READY;
  return node->outcome.status = fail(NOT_SUPPORTED), BUILDING;
}
