#include "shipped/search.h"

#include <stdlib.h>

#include "shipped/choice.h"
#include "shipped/hashes.h"
#include "shipped/plan_cache.h"
#include "shipped/references.h"
#include "shipped/settings.h"

struct search {
  int references;
  struct request request;
  struct plan_cache *cache;
  bool workspace_asked;
  int failure;
  struct plan *plans[2]; /* By `without_tensor_cores`. */
};

/* Where ORT gives up a fusion it drops its filter, so FASTEST must see which stand-in it wanted. */
static bool watches_for_retry(const struct search *search) {
  return settings_level() == FASTEST && description_operations(search->request.graph).fused;
}

static bool has_candidate(struct search *search) {
  uint64_t hash = hash_mix(description_hash(search->request.graph), plan_cache_serial(search->cache));
  hash = hash_mix(hash, (uint64_t)search->request.mode);
  if (hash_was_accepted(hash)) return true;
  if (!choice_exists(&search->request)) return false;
  hash_accept(hash);
  return true;
}

struct search *search_begin(struct description *graph, int mode) {
  if (description_operations(graph).convolutions != 1 || mode < 0 || mode >= MODES) return NULL;
  struct search *search = malloc(sizeof *search);
  if (!search) return NULL;
  *search = (struct search){.references = 1, .request = {.graph = graph, .mode = mode}};
  description_retain(graph);
  search->cache = plan_cache_of(search_handle(search));
  if (search->cache && (watches_for_retry(search) || has_candidate(search))) return search;
  search_release(search);
  return NULL;
}

void search_retain(struct search *search) { retain(&search->references); }

void search_release(struct search *search) {
  if (!let_go(&search->references)) return;
  choice_forget(&search->request);
  for (int i = 0; i < 2; i++)
    if (search->plans[i]) plan_release(search->plans[i]);
  description_release(search->request.graph);
  if (search->cache) plan_cache_release(search->cache);
  free(search);
}

void *search_handle(const struct search *search) {
  return description_handle(description_descriptor(search->request.graph));
}

void search_note_workspace_question(struct search *search) { search->workspace_asked = true; }

static int find_or_build(struct search *search, enum filter filter, void *handle, struct plan **plan) {
  struct plan_key key = {search->request.graph, search->request.mode, filter};
  *plan = plan_cache_find(search->cache, key);
  if (*plan) return OK;
  bool lasting;
  struct plan_recipe recipe = {search->workspace_asked, handle};
  int status = choice_build(&search->request, filter, recipe, plan, &lasting);
  if (status == OK) plan_cache_add(search->cache, key, *plan, lasting);
  return status;
}

/* The cache on which this thread's last search found no fused plan without tensor cores. ORT's next is the
 * retry. */
static __thread uint64_t retrying_on;

static enum filter filter_of(struct stand_in stand_in) {
  if (stand_in.without_tensor_cores) return NO_TENSOR_CORES;
  return retrying_on == plan_cache_serial(stand_in.search->cache) ? DROPPED_FILTER : ANY_ENGINE;
}

int search_resolve(struct stand_in stand_in, void *handle, struct plan **plan) {
  struct search *search = stand_in.search;
  struct plan **own = &search->plans[stand_in.without_tensor_cores];
  /* A failure holds for both stand-ins, or the frontend would go on to the second. */
  if (!*own && search->failure == OK) {
    search->failure = find_or_build(search, filter_of(stand_in), handle, own);
    choice_forget(&search->request);
    bool drops_filter = !*own && stand_in.without_tensor_cores && watches_for_retry(search);
    retrying_on = drops_filter ? plan_cache_serial(search->cache) : 0;
  }
  *plan = *own;
  return *own ? OK : search->failure;
}

const struct plan_facts *search_found(struct stand_in stand_in) {
  const struct plan *plan = stand_in.search->plans[stand_in.without_tensor_cores];
  return plan ? plan_facts(plan) : NULL;
}
