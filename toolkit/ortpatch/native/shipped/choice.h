/* Which of cuDNN's engine configs a convolution gets. They are examined only until one builds.
 *
 * The level FAST makes stock ORT's choice. FASTEST looks in heuristic mode A first, and passes over engines
 * that compile at run time. It takes an engine with relaxed numerics, which is less exact or less repeatable,
 * only where that is stock's own choice. It takes the first engine that builds, in this order:
 *
 * 1. In ORT's default search, mode A's engines that do not compile.
 * 2. The ranking that ORT asked for, at first without the engines that compile.
 * 3. Mode B, where stock would now fail or allow tensor cores against `use_tf32=0`.
 * 4. Under `use_tf32=0`, cuDNN's fallback list, which has had a fit engine in every real ranking.
 *
 * If ORT asks for the fallback list, FASTEST keeps to it. Its engines use no tensor cores, so mode A would
 * lower the precision that such a program has. */
#ifndef ORTPATCH_CHOICE_H
#define ORTPATCH_CHOICE_H

#include <stdbool.h>

#include "shipped/backend.h"
#include "shipped/description.h"
#include "shipped/plan.h"
#include "shipped/ranking.h"

/* ORT's only filter bars tensor cores, under `use_tf32=0`. If no fused plan builds, ORT tries again with
 * neither the fusion nor the filter. DROPPED_FILTER marks that retry, in which FASTEST still prefers an
 * engine without tensor cores. */
enum filter { ANY_ENGINE, NO_TENSOR_CORES, DROPPED_FILTER };

/* What ORT has asked for. */
struct request {
  struct description *graph;
  int mode;
  struct ranking *rankings[MODES]; /* By mode, from when cuDNN is asked until `choice_forget`. */
};

/* Whether cuDNN offers any engine config, in a mode that the choice would look in. */
bool choice_exists(struct request *request);

/* `lasting` is false if a better config failed for a reason that may pass, such as a lack of memory. Such a
 * plan must not be cached, or later nodes would get a worse engine than stock gives them. */
int choice_build(struct request *request, enum filter filter, struct plan_recipe recipe, struct plan **plan,
                 bool *lasting);

/* Closes the request's rankings. */
void choice_forget(struct request *request);

#endif
