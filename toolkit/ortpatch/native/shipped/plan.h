/* A plan that cuDNN has built, which several nodes may share.
 *
 * Whoever was given a plan keeps it alive, so none is destroyed sooner than it would be in stock ORT. That is
 * what nodes and captured CUDA graphs rely on. */
#ifndef ORTPATCH_PLAN_H
#define ORTPATCH_PLAN_H

#include <stdbool.h>
#include <stdint.h>

#include "shipped/description.h"
#include "shipped/engine_config.h"

struct plan;

/* What never changes once a plan is built. */
struct plan_facts {
  struct description *graph;
  struct engine_config chosen;
  void *real;
  int64_t engine_index, workspace_bytes;
};

/* The steps that the frontend would take to build a plan, besides naming the config. We take the same. */
struct plan_recipe {
  bool asks_workspace; /* It asks for a config's workspace size, and passes over one that cannot tell. */
  void *handle;        /* Older frontends set a handle on the plan. Otherwise NULL. */
};

/* On success the plan takes over the config's descriptors. */
int plan_build(struct description *graph, struct engine_config *config, struct plan_recipe recipe,
               struct plan **plan);
void plan_retain(struct plan *plan);
void plan_release(struct plan *plan);

const struct plan_facts *plan_facts(const struct plan *plan);

/* cuDNN does not let two threads use one plan at once. */
void plan_lock(struct plan *plan);
void plan_unlock(struct plan *plan);

#endif
