#include "shipped/ranking.h"

#include <stdlib.h>

/* cuDNN spends time on each engine config that it hands out, and can hand out only the first N of its
 * ranking. So we ask for ever longer prefixes, and in the end for the whole. */
static const int64_t prefixes[] = {1, 3, 8};
enum { PREFIXES = sizeof prefixes / sizeof *prefixes };

struct ranking {
  void *heuristic;
  struct engine_config *configs;
  int64_t count;
  int fetches;
};

static void discard_configs(struct ranking *ranking) {
  for (int64_t i = 0; i < ranking->count; i++) {
    backend_discard(ranking->configs[i].engine);
    backend_discard(ranking->configs[i].descriptor);
  }
  free(ranking->configs);
}

static int fetch(struct ranking *ranking, int64_t wanted) {
  void **descriptors = calloc((size_t)wanted, sizeof *descriptors);
  struct engine_config *configs = calloc((size_t)wanted, sizeof *configs);
  int status = descriptors && configs ? OK : OUT_OF_MEMORY;
  int64_t count = 0;
  for (int64_t i = 0; status == OK && i < wanted; i++) status = cudnn.create(CONFIG, &descriptors[i]);
  if (status == OK)
    status = cudnn.get(ranking->heuristic, HEURISTIC_RESULTS, TYPE_DESCRIPTOR, wanted, &count, descriptors);
  discard_configs(ranking);
  ranking->configs = configs;
  ranking->count = status != OK ? 0 : count < wanted ? count : wanted;
  for (int64_t i = 0; i < ranking->count; i++) configs[i].descriptor = descriptors[i];
  for (int64_t i = ranking->count; descriptors && i < wanted; i++) backend_discard(descriptors[i]);
  free(descriptors);
  return status;
}

static int fetch_more(struct ranking *ranking) {
  int64_t wanted = ranking->fetches < PREFIXES ? prefixes[ranking->fetches] : 0;
  int status =
      wanted ? OK : cudnn.get(ranking->heuristic, HEURISTIC_RESULTS, TYPE_DESCRIPTOR, 0, &wanted, NULL);
  ranking->fetches++;
  return status == OK && wanted > ranking->count ? fetch(ranking, wanted) : status;
}

static int read_notes(void *engine, int attribute, int type, uint64_t *bits) {
  int notes[MOST_NOTES];
  int64_t count = 0;
  int status = cudnn.get(engine, attribute, type, MOST_NOTES, &count, notes);
  for (int64_t i = 0; status == OK && i < count && i < MOST_NOTES; i++)
    if (notes[i] >= 0 && notes[i] < MOST_NOTES) *bits |= (uint64_t)1 << notes[i];
  return status;
}

static int examine(struct engine_config *config) {
  int64_t count;
  void *engine = NULL;
  struct notes *notes = &config->notes;
  int status = cudnn.create(ENGINE, &engine);
  if (status == OK)
    status = cudnn.get(config->descriptor, CONFIG_ENGINE, TYPE_DESCRIPTOR, 1, &count, &engine);
  if (status == OK)
    status = read_notes(engine, ENGINE_NUMERICAL_NOTES, TYPE_NUMERICAL_NOTE, &notes->numerical);
  if (status == OK)
    status = read_notes(engine, ENGINE_BEHAVIOUR_NOTES, TYPE_BEHAVIOUR_NOTE, &notes->behaviour);
  if (status == OK) {
    config->engine = engine;
  } else {
    backend_discard(engine);
  }
  return status;
}

int ranking_open(void *graph, int mode, struct ranking **opened) {
  struct ranking *ranking = calloc(1, sizeof *ranking);
  if (!ranking) return OUT_OF_MEMORY;
  int status = cudnn.create(HEURISTIC, &ranking->heuristic);
  if (status == OK) status = cudnn.set(ranking->heuristic, HEURISTIC_GRAPH, TYPE_DESCRIPTOR, 1, &graph);
  if (status == OK) status = cudnn.set(ranking->heuristic, HEURISTIC_MODE, TYPE_HEURISTIC_MODE, 1, &mode);
  if (status == OK) status = backend_finalize_heuristic(ranking->heuristic, mode);
  if (status == OK) {
    *opened = ranking;
  } else {
    ranking_close(ranking);
  }
  return status;
}

void ranking_close(struct ranking *ranking) {
  discard_configs(ranking);
  backend_discard(ranking->heuristic);
  free(ranking);
}

int ranking_at(struct ranking *ranking, int64_t rank, struct engine_config **config) {
  int status = OK;
  while (status == OK && rank >= ranking->count && ranking->fetches <= PREFIXES) status = fetch_more(ranking);
  *config = status == OK && rank < ranking->count ? &ranking->configs[rank] : NULL;
  return *config && !(*config)->engine ? examine(*config) : status;
}
