/* A heuristic's answer for one graph: cuDNN's engine configs, best first. They are fetched only as far as
 * they are likely to be looked at. */
#ifndef ORTPATCH_RANKING_H
#define ORTPATCH_RANKING_H

#include <stdint.h>

#include "shipped/description.h"
#include "shipped/engine_config.h"

struct ranking;

/* A ranking may be empty. */
int ranking_open(struct description *graph, int mode, struct ranking **ranking);
void ranking_close(struct ranking *ranking);

/* Gives NULL past the end. The ranking owns the config, which is valid only until the next call, since that
 * may fetch them all again. After a failure the ranking is as it was, and may be asked again. */
int ranking_at(struct ranking *ranking, int64_t rank, struct engine_config **config);

#endif
