/* Which of cuDNN's engine configs a convolution gets. They are examined only until one builds, in the order
 * of the table in choice.c.
 *
 * The level FAST makes stock ORT's choice. FASTEST prefers heuristic mode A, and engines that do not compile
 * at run time. It takes an engine with relaxed numerics, which is less exact or less repeatable, only where
 * that is stock's own choice. The same holds for tensor cores under `use_tf32=0`. */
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
  int device, mode;
  struct ranking *rankings[MODES]; /* By mode, from when cuDNN is asked until `choice_close_rankings`. */
};

/* How long a result may be kept. If one that followed a passing failure were kept, later nodes would get a
 * worse engine than stock gives them. */
enum lifetime {
  ONE_NODE,   /* Something failed for a reason that may pass, such as a lack of memory. */
  ONE_HANDLE, /* A library was missing. It mostly stays so, but the program may yet load it. */
  WHOLE_PROCESS,
};

/* Whether cuDNN offers any engine config, in a mode that the choice would look in. */
bool choice_exists(struct request *request, enum lifetime *lifetime);

int choice_build(struct request *request, enum filter filter, struct plan_recipe recipe, struct plan **plan,
                 enum lifetime *lifetime);

void choice_close_rankings(struct request *request);

#endif
