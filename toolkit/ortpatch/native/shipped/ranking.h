/* A heuristic's answer for one graph: cuDNN's engine configs, best first. They are fetched only as far as
 * they are looked at. */
#ifndef ORTPATCH_RANKING_H
#define ORTPATCH_RANKING_H

#include <stdint.h>

#include "shipped/backend.h"

struct ranking;

/* One of cuDNN's engine configs, with its engine. Its ranking owns both descriptors. */
struct engine_config {
  void *descriptor, *engine;
  struct notes notes;
};

/* `graph` is a real descriptor. A ranking may be empty. */
int ranking_open(void *graph, int mode, struct ranking **ranking);
void ranking_close(struct ranking *ranking);

/* Gives NULL past the end. The config is valid only until the next call, which may fetch them all again. */
int ranking_at(struct ranking *ranking, int64_t rank, struct engine_config **config);

#endif
