/* One node's search for a plan, from its heuristic until the plan comes from the cache or from cuDNN.
 *
 * ORT takes the first engine config that builds. Its only filter is "no tensor cores", which the frontend
 * applies, so we cannot see whether it is on. Instead the frontend is offered two placeholder configs. The
 * first claims tensor cores, and stands for the best config that builds. The second claims none, and stands
 * for the best that builds without them. We look only for the one that the frontend builds. `ortpatch hotfix`
 * refuses a provider whose choice depends on anything else. */
#ifndef ORTPATCH_SEARCH_H
#define ORTPATCH_SEARCH_H

#include <stdbool.h>
#include <stdint.h>

#include "shipped/description.h"
#include "shipped/plan.h"
#include "shipped/planning.h"

struct search;

struct placeholder {
  struct search *search;
  bool without_tensor_cores;
};

/* NULL if the graph is left to cuDNN: it is not exactly one convolution, or its handle has no cache. */
struct search *search_begin(struct description *graph, int mode);
void search_retain(struct search *search);
void search_release(struct search *search);

/* Only the first call may run a heuristic. */
enum results search_results(struct search *search);

void *search_handle(const struct search *search);
uint64_t search_cache_serial(const struct search *search);
void search_note_workspace_question(struct search *search);

/* Finds the plan that a placeholder stands for, which its search keeps. `handle` is NULL unless the frontend
 * names one. */
int search_resolve(struct placeholder placeholder, void *handle, struct plan **plan);

/* The plan that `search_resolve` gave for this placeholder, or NULL if it has given none. */
const struct plan_facts *search_result(struct placeholder placeholder);

#endif
