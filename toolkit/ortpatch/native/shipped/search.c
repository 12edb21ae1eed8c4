#include "shipped/search.h"

#include <stdlib.h>

#include "shipped/choice.h"
#include "shipped/plan_cache.h"
#include "shipped/references.h"
#include "shipped/settings.h"

struct search {
  int references;
  struct request request;
  struct plan_cache *cache;
  bool knows_results, workspace_asked;
  enum results results;
  int failure;
  struct plan *plans[2]; /* By `without_tensor_cores`. */
};

/* When no fused plan builds, ORT retries without the fusion and without its filter. FASTEST keeps the filter
 * in that retry, and learns of it only from which placeholder ORT builds. So it offers placeholders for a
 * fused graph even if cuDNN has no config for it. */
static bool watches_for_retry(const struct search *search) {
  return settings_level() == FASTEST && description_operations(search->request.graph).fused;
}

enum results search_results(struct search *search) {
  if (watches_for_retry(search)) return SOME_CONFIGS;
  if (!search->knows_results) search->results = planning_results(search->cache, &search->request);
  search->knows_results = true;
  return search->results;
}

struct search *search_begin(struct description *graph, int mode) {
  if (description_operations(graph).convolutions != 1 || mode < 0 || mode >= MODES) return NULL;
  struct search *search = malloc(sizeof *search);
  if (!search) return NULL;
  *search = (struct search){.references = 1, .request = {.graph = graph, .mode = mode}};
  description_retain(graph);
  search->cache = plan_cache_of(search_handle(search));
  if (!search->cache) {
    search_release(search);
    return NULL;
  }
  search->request.device = plan_cache_device(search->cache);
  return search;
}

void search_retain(struct search *search) { retain(&search->references); }

void search_release(struct search *search) {
  if (!let_go(&search->references)) return;
  choice_close_rankings(&search->request);
  for (int i = 0; i < 2; i++)
    if (search->plans[i]) plan_release(search->plans[i]);
  description_release(search->request.graph);
  if (search->cache) plan_cache_release(search->cache);
  free(search);
}

void *search_handle(const struct search *search) {
  return description_handle(description_descriptor(search->request.graph));
}

uint64_t search_cache_serial(const struct search *search) { return plan_cache_serial(search->cache); }

void search_note_workspace_question(struct search *search) { search->workspace_asked = true; }

/* The serial of the cache on which this thread's last search found no fused plan without tensor cores, or 0.
 * The thread's next search on that cache is ORT's retry. */
static __thread uint64_t retrying_on;

static enum filter filter_of(struct placeholder placeholder) {
  if (placeholder.without_tensor_cores) return NO_TENSOR_CORES;
  return retrying_on == plan_cache_serial(placeholder.search->cache) ? DROPPED_FILTER : ANY_ENGINE;
}

int search_resolve(struct placeholder placeholder, void *handle, struct plan **plan) {
  struct search *search = placeholder.search;
  struct plan **slot = &search->plans[placeholder.without_tensor_cores];
  /* A failure holds for both placeholders. Otherwise the frontend would go on from the first to the second,
   * and try configs again that have just failed. */
  if (!*slot && search->failure == OK) {
    struct plan_recipe recipe = {search->workspace_asked, handle};
    search->failure = planning_get(search->cache, &search->request, filter_of(placeholder), recipe, slot);
    choice_close_rankings(&search->request);
    bool drops_filter = !*slot && placeholder.without_tensor_cores && watches_for_retry(search);
    retrying_on = drops_filter ? plan_cache_serial(search->cache) : 0;
  }
  *plan = *slot;
  return *slot ? OK : search->failure;
}

const struct plan_facts *search_result(struct placeholder placeholder) {
  const struct plan *plan = placeholder.search->plans[placeholder.without_tensor_cores];
  return plan ? plan_facts(plan) : NULL;
}
