#include "shipped/choice.h"

#include "shipped/proxy.h"
#include "shipped/settings.h"

static int first_mode(const struct request *request) {
  return settings_level() == FASTEST && request->mode == SLOW_MODE ? QUICK_MODE : request->mode;
}

static int contender_at(struct request *request, int mode, int64_t rank, struct contender **contender) {
  struct ranking **ranking = &request->rankings[mode];
  if (!*ranking) {
    void *graph;
    int status = proxy_real(description_descriptor(request->graph), &graph);
    if (status == OK) status = ranking_open(graph, mode, ranking);
    if (status != OK) return status;
  }
  return ranking_at(*ranking, rank, contender);
}

bool choice_exists(struct request *request) {
  struct contender *best;
  return contender_at(request, first_mode(request), 0, &best) == OK && best;
}

int choice_build(struct request *request, enum filter filter, struct plan_recipe recipe, struct plan **plan,
                 bool *lasting) {
  int status = NOT_SUPPORTED;
  bool fastest = settings_level() == FASTEST;
  *lasting = true;
  for (int compiled = 0; compiled <= fastest; compiled++) {
    for (int64_t rank = 0;; rank++) {
      struct contender *next;
      int fetched = contender_at(request, first_mode(request), rank, &next);
      if (fetched != OK) return fetched;
      if (!next) break;
      if (filter == NO_TENSOR_CORES && next->notes.numerical & TENSOR_CORES) continue;
      if (fastest && !!(next->notes.behaviour & COMPILES) != compiled) continue;
      status = plan_build(request->graph, next, recipe, plan);
      if (status == OK) return OK;
      if (status < BAD_PARAM || status >= INTERNAL_ERROR) *lasting = false;
    }
  }
  return status;
}

void choice_forget(struct request *request) {
  for (int mode = 0; mode < MODES; mode++) {
    if (request->rankings[mode]) ranking_close(request->rankings[mode]);
    request->rankings[mode] = NULL;
  }
}
