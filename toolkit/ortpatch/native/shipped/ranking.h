/* A heuristic's answer for one graph: cuDNN's candidates, best first. They are fetched only as far as they
 * are looked at. */
#ifndef ORTPATCH_RANKING_H
#define ORTPATCH_RANKING_H

#include <stdint.h>

#include "shipped/backend.h"

struct ranking;

/* One of cuDNN's candidates. Its ranking owns the descriptors. */
struct contender {
  void *config, *engine;
  struct notes notes;
};

/* `graph` is a real descriptor. A ranking may be empty. */
int ranking_open(void *graph, int mode, struct ranking **ranking);
void ranking_close(struct ranking *ranking);

/* Gives NULL past the end. The contender lasts until the next call. */
int ranking_at(struct ranking *ranking, int64_t rank, struct contender **contender);

#endif
