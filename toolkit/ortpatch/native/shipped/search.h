/* One node's search for a plan, from its heuristic until the plan comes from the cache or from cuDNN.
 *
 * ORT takes the first candidate that builds. Its one filter is "no tensor cores", which cannot be seen from
 * here. So the frontend is offered two stand-ins. The first claims tensor cores, and stands for the best
 * candidate that builds. The second claims none, and stands for the best that builds without them. Only the
 * one that is built is looked for. `ortpatch hotfix` refuses a provider whose choice depends on anything
 * else. */
#ifndef ORTPATCH_SEARCH_H
#define ORTPATCH_SEARCH_H

#include <stdbool.h>

#include "shipped/description.h"
#include "shipped/plan.h"

struct search;

struct stand_in {
  struct search *search;
  bool without_tensor_cores;
};

/* NULL if the graph is left to cuDNN: it is not ours to plan, or cuDNN is to say that it has no candidate. */
struct search *search_begin(struct description *graph, int mode);
void search_retain(struct search *search);
void search_release(struct search *search);

void *search_handle(const struct search *search);
void search_note_workspace_question(struct search *search);

/* Finds the plan that a stand-in stands for, which its search keeps. `handle` is NULL unless the frontend
 * names one. */
int search_resolve(struct stand_in stand_in, void *handle, struct plan **plan);

/* NULL until it is resolved. */
const struct plan_facts *search_found(struct stand_in stand_in);

#endif
