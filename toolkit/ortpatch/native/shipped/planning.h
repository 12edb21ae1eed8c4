/* Gets a plan in the cheapest way: from the handle's cache, from a remembered choice, or by a search. All
 * three give the same engine config, so what ran before never shows in an output. */
#ifndef ORTPATCH_PLANNING_H
#define ORTPATCH_PLANNING_H

#include "shipped/choice.h"
#include "shipped/plan.h"
#include "shipped/plan_cache.h"

enum results {
  SOME_CONFIGS,
  NO_CONFIGS,
  LEFT_TO_CUDNN, /* It has none, and must report that itself. */
};

/* What ORT's heuristic should answer. This may run a heuristic of cuDNN's. */
enum results planning_results(struct plan_cache *cache, struct request *request);

/* Gives a new reference. */
int planning_get(struct plan_cache *cache, struct request *request, enum filter filter,
                 struct plan_recipe recipe, struct plan **plan);

#endif
