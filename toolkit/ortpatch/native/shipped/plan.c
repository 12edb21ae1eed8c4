#include "shipped/plan.h"

#include <pthread.h>
#include <stdlib.h>

#include "shipped/backend.h"
#include "shipped/references.h"

struct plan {
  int references;
  pthread_mutex_t in_use;
  struct plan_facts facts;
};

static int build_real(struct plan_facts *facts, struct plan_recipe recipe) {
  void *config = facts->chosen.descriptor;
  int status =
      recipe.asks_workspace ? backend_read_number(config, CONFIG_WORKSPACE, &facts->workspace_bytes) : OK;
  if (status == OK) status = cudnn.create(PLAN, &facts->real);
  if (status == OK) status = cudnn.set(facts->real, PLAN_CONFIG, TYPE_DESCRIPTOR, 1, &config);
  if (status == OK && recipe.handle)
    status = cudnn.set(facts->real, PLAN_HANDLE, TYPE_HANDLE, 1, &recipe.handle);
  if (status == OK) status = cudnn.finalize(facts->real);
  if (status == OK) status = backend_read_number(facts->chosen.engine, ENGINE_INDEX, &facts->engine_index);
  if (status == OK) status = backend_read_number(facts->real, PLAN_WORKSPACE, &facts->workspace_bytes);
  return status == OK && facts->workspace_bytes < 0 ? NOT_SUPPORTED : status;
}

int plan_build(struct description *graph, struct engine_config *config, struct plan_recipe recipe,
               struct plan **built) {
  struct plan *plan = malloc(sizeof *plan);
  if (!plan) return OUT_OF_MEMORY;
  *plan = (struct plan){.references = 1, .facts = {.graph = graph, .chosen = *config}};
  int status = build_real(&plan->facts, recipe);
  if (status != OK) {
    backend_discard(plan->facts.real);
    free(plan);
    return status;
  }
  *config = (struct engine_config){0};
  description_retain(graph);
  pthread_mutex_init(&plan->in_use, NULL);
  *built = plan;
  return OK;
}

void plan_retain(struct plan *plan) { retain(&plan->references); }

void plan_release(struct plan *plan) {
  if (!let_go(&plan->references)) return;
  cudnn.destroy(plan->facts.real);
  engine_config_discard(&plan->facts.chosen);
  description_release(plan->facts.graph);
  pthread_mutex_destroy(&plan->in_use);
  free(plan);
}

const struct plan_facts *plan_facts(const struct plan *plan) { return &plan->facts; }

void plan_lock(struct plan *plan) { pthread_mutex_lock(&plan->in_use); }

void plan_unlock(struct plan *plan) { pthread_mutex_unlock(&plan->in_use); }
