/* Which of cuDNN's candidates a convolution gets. They are examined only until one builds.
 *
 * The level FAST makes stock ORT's choice. FASTEST looks in the quick heuristic first, and passes over
 * engines that compile. It takes an engine that is less exact or less repeatable only where that is stock's
 * own choice. It takes the first engine that builds, in this order:
 *
 * 1. In ORT's default search, the quick heuristic's engines that do not compile.
 * 2. The ranking that ORT asked for, at first without the engines that compile.
 * 3. The slow heuristic, where stock would now fail or allow tensor cores against `use_tf32=0`.
 * 4. Under `use_tf32=0`, cuDNN's fallback list, which has had a fit engine in every real ranking.
 *
 * If ORT asks for the fallback list, FASTEST keeps to it. Its engines use no tensor cores, so the quick
 * heuristic would lower the precision that such a program has. */
#ifndef ORTPATCH_CHOICE_H
#define ORTPATCH_CHOICE_H

#include <stdbool.h>

#include "shipped/backend.h"
#include "shipped/description.h"
#include "shipped/plan.h"
#include "shipped/ranking.h"

/* ORT's one filter bars tensor cores, under `use_tf32=0`. When it gives up a fusion, it drops the filter too.
 */
enum filter { ANY_ENGINE, NO_TENSOR_CORES, DROPPED_FILTER };

/* What ORT has asked for. */
struct request {
  struct description *graph;
  int mode;
  struct ranking *rankings[MODES]; /* By mode, from when cuDNN is asked until `choice_forget`. */
};

/* Whether cuDNN offers anything at all. */
bool choice_exists(struct request *request);

/* `lasting` is false if a better candidate failed for a reason that may pass, such as a lack of memory. */
int choice_build(struct request *request, enum filter filter, struct plan_recipe recipe, struct plan **plan,
                 bool *lasting);

void choice_forget(struct request *request);

#endif
