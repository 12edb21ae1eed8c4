/* What each search chose, for all threads, sessions and handles of a device, for as long as the process
 * lives.
 *
 * A plan takes about 30 KB and ends with its handle. A choice is a few hundred bytes of plain numbers, from
 * which the plan can be built again with no heuristic. It holds nothing of cuDNN's, so nothing needs to be
 * done when a handle closes or the process ends. A full cache forgets what was used longest ago. */
#ifndef ORTPATCH_CHOICE_CACHE_H
#define ORTPATCH_CHOICE_CACHE_H

#include <stdbool.h>
#include <stdint.h>

#include "shipped/choice.h"
#include "shipped/counts.h"
#include "shipped/engine_config.h"
#include "shipped/plan.h"

/* All that a search's result depends on, but the level, which never changes. The graph is compared whole, and
 * never by a hash alone. */
struct choice_key {
  struct request *request;
  enum filter filter;
  struct plan_recipe recipe;
};

struct choice {
  int status; /* OK, or why there is no plan. */
  bool is_ranking_empty;
  int64_t workspace_bytes;
  struct config_numbers config;
};

bool choice_cache_find(struct choice_key key, struct choice *choice);

/* The same, whatever the filter and the recipe were. */
bool choice_cache_find_any(struct request *request, struct choice *choice);

/* It replaces any that has this key. If there is no memory for it, it is not kept. */
void choice_cache_add(struct choice_key key, const struct choice *choice, struct counts *counts);

#endif
