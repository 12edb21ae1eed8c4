#include "shipped/ranking.h"

#include <stdlib.h>

#include "shipped/hashes.h"
#include "shipped/prefixes.h"
#include "shipped/proxy.h"

struct ranking {
  void *heuristic;
  uint64_t layer;
  int64_t length; /* By the heuristic's own count. It leaves some out when they are fetched. */
  int64_t prefix; /* How many of those were asked for. */
  int64_t count;  /* How many of them came. */
  int64_t needed; /* The prefix that would have been enough so far. */
  struct engine_config *configs;
};

static void discard_configs(struct ranking *ranking) {
  for (int64_t i = 0; i < ranking->count; i++) engine_config_discard(&ranking->configs[i]);
  free(ranking->configs);
}

static int fetch(struct ranking *ranking, int64_t prefix) {
  void **descriptors = calloc((size_t)prefix, sizeof *descriptors);
  struct engine_config *configs = calloc((size_t)prefix, sizeof *configs);
  int status = descriptors && configs ? OK : OUT_OF_MEMORY;
  int64_t count = 0, kept = 0;
  for (int64_t i = 0; status == OK && i < prefix; i++) status = cudnn.create(CONFIG, &descriptors[i]);
  if (status == OK)
    status = cudnn.get(ranking->heuristic, HEURISTIC_RESULTS, TYPE_DESCRIPTOR, prefix, &count, descriptors);
  if (status == OK) {
    for (; kept < count && kept < prefix; kept++) configs[kept].descriptor = descriptors[kept];
    discard_configs(ranking);
    ranking->configs = configs;
    ranking->count = kept;
    ranking->prefix = prefix;
  } else {
    free(configs);
  }
  for (int64_t i = kept; descriptors && i < prefix; i++) backend_discard(descriptors[i]);
  free(descriptors);
  return status;
}

int ranking_open(struct description *graph, int mode, struct ranking **opened) {
  struct ranking *ranking = calloc(1, sizeof *ranking);
  if (!ranking) return OUT_OF_MEMORY;
  ranking->layer = hash_mix(description_layer_hash(graph), (uint64_t)mode);
  void *real, **heuristic = &ranking->heuristic;
  int status = proxy_real(description_descriptor(graph), &real);
  if (status == OK) status = cudnn.create(HEURISTIC, heuristic);
  if (status == OK) status = cudnn.set(*heuristic, HEURISTIC_GRAPH, TYPE_DESCRIPTOR, 1, &real);
  if (status == OK) status = cudnn.set(*heuristic, HEURISTIC_MODE, TYPE_HEURISTIC_MODE, 1, &mode);
  if (status == OK) status = backend_finalize_heuristic(*heuristic, mode);
  if (status == OK)
    status = cudnn.get(*heuristic, HEURISTIC_RESULTS, TYPE_DESCRIPTOR, 0, &ranking->length, NULL);
  if (status == OK) {
    *opened = ranking;
  } else {
    ranking_close(ranking);
  }
  return status;
}

void ranking_close(struct ranking *ranking) {
  if (ranking->needed) prefix_note(ranking->layer, ranking->needed);
  discard_configs(ranking);
  backend_discard(ranking->heuristic);
  free(ranking);
}

int ranking_at(struct ranking *ranking, int64_t rank, struct engine_config **config) {
  *config = NULL;
  while (rank >= ranking->count && ranking->prefix < ranking->length) {
    int64_t prefix = prefix_after(ranking->layer, ranking->prefix);
    int status = fetch(ranking, prefix < ranking->length ? prefix : ranking->length);
    /* The prefix is a guess, so it must not decide whether this rank is reached. */
    if (status != OK) status = fetch(ranking, ranking->prefix + 1);
    if (status != OK) return status;
  }
  int64_t needed = rank + 1 + ranking->prefix - ranking->count;
  if (needed > ranking->needed) ranking->needed = needed;
  if (rank >= ranking->count) return OK;
  struct engine_config *at_rank = &ranking->configs[rank];
  int status = at_rank->engine ? OK : engine_config_examine(at_rank);
  if (status == OK) *config = at_rank;
  return status;
}
