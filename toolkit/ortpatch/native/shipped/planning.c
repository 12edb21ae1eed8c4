#include "shipped/planning.h"

#include "shipped/choice_cache.h"
#include "shipped/counts.h"
#include "shipped/hashes.h"
#include "shipped/proxy.h"

/* If a graph is fused or filtered and gets no plan, ORT tries again with neither. So that failure is a step
 * to a plan, and is remembered. Any other ends the run, and is left to recur with cuDNN's own message. Older
 * ORTs also end the run on a fused graph's empty ranking, and then show that message only the first time. */
static void remember_failure(struct choice_key key, struct choice failure, struct counts *counts) {
  if (key.filter == NO_TENSOR_CORES || description_operations(key.request->graph).fused)
    choice_cache_add(key, &failure, counts);
}

static void remember_plan(struct choice_key key, const struct plan *plan, struct counts *counts) {
  const struct plan_facts *facts = plan_facts(plan);
  struct choice choice = {.status = OK, .workspace_bytes = facts->workspace_bytes};
  if (engine_config_read(&facts->chosen, &choice.config) == OK) choice_cache_add(key, &choice, counts);
}

enum results planning_results(struct plan_cache *cache, struct request *request) {
  uint64_t hash = hash_mix(description_hash(request->graph), plan_cache_serial(cache));
  hash = hash_mix(hash, (uint64_t)request->mode);
  if (hash_was_accepted(hash)) return SOME_CONFIGS;

  struct counts *counts = plan_cache_counts(cache);
  struct choice choice;
  enum lifetime lifetime;
  bool is_known = choice_cache_find_any(request, &choice);
  if (is_known && choice.is_ranking_empty) {
    counts_add(counts, CHOICE_REUSED);
    return NO_CONFIGS;
  }
  if (is_known || choice_exists(request, &lifetime)) {
    hash_accept(hash);
    return SOME_CONFIGS;
  }
  struct choice empty = {.status = NOT_SUPPORTED, .is_ranking_empty = true};
  if (lifetime == WHOLE_PROCESS) remember_failure((struct choice_key){.request = request}, empty, counts);
  counts_add(counts, PLAN_PASSED_THROUGH);
  return LEFT_TO_CUDNN;
}

/* Fails unless cuDNN gives the plan that it gave before. */
static bool rebuild(struct choice_key key, const struct choice *choice, struct plan **rebuilt) {
  struct description *graph = key.request->graph;
  struct engine_config config = {0};
  struct plan *plan;
  void *real;
  int status = proxy_real(description_descriptor(graph), &real);
  if (status == OK) status = engine_config_make(real, &choice->config, &config);
  if (status == OK) status = plan_build(graph, &config, key.recipe, &plan);
  engine_config_discard(&config);
  if (status != OK) return false;
  if (plan_facts(plan)->workspace_bytes != choice->workspace_bytes) {
    plan_release(plan);
    return false;
  }
  *rebuilt = plan;
  return true;
}

static int search_and_remember(struct choice_key key, struct counts *counts, struct plan **plan,
                               enum lifetime *lifetime) {
  int status = choice_build(key.request, key.filter, key.recipe, plan, lifetime);
  if (*lifetime != WHOLE_PROCESS) return status;
  if (status == OK) {
    remember_plan(key, *plan, counts);
  } else {
    remember_failure(key, (struct choice){.status = status}, counts);
  }
  return status;
}

int planning_get(struct plan_cache *cache, struct request *request, enum filter filter,
                 struct plan_recipe recipe, struct plan **plan) {
  struct plan_key plan_key = {request->graph, request->mode, filter};
  *plan = plan_cache_find(cache, plan_key);
  if (*plan) return OK;

  struct counts *counts = plan_cache_counts(cache);
  struct choice_key key = {request, filter, recipe};
  struct choice choice;
  enum lifetime lifetime = WHOLE_PROCESS;
  int status;
  if (choice_cache_find(key, &choice) && (choice.status != OK || rebuild(key, &choice, plan))) {
    counts_add(counts, CHOICE_REUSED);
    status = choice.status;
  } else {
    status = search_and_remember(key, counts, plan, &lifetime);
  }
  if (status != OK) return status;
  counts_add(counts, PLAN_BUILT);
  if (lifetime != ONE_NODE) plan_cache_add(cache, plan_key, *plan);
  return OK;
}
