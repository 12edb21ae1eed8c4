#include "shipped/heuristic_proxy.h"

#include "shipped/backend.h"
#include "shipped/config_proxy.h"
#include "shipped/description.h"
#include "shipped/plan_cache.h"
#include "shipped/proxy.h"
#include "shipped/search.h"

enum { PLACEHOLDERS = 2 };

struct heuristic {
  struct proxy proxy;
  struct description *graph;
  void *handle; /* The graph's, even if that is not understood. */
  bool has_mode;
  int mode;
  struct search *search; /* Set when it is finalised, unless the graph is left to cuDNN. */
};

static bool heuristic_proxy_is_recording(const struct heuristic *heuristic) {
  return !heuristic->search && !heuristic->proxy.real;
}

static int heuristic_proxy_record(struct proxy *proxy, const struct setting *setting) {
  struct heuristic *heuristic = (struct heuristic *)proxy;
  if (!heuristic->search && sets_one(setting, HEURISTIC_MODE, TYPE_HEURISTIC_MODE)) {
    heuristic->has_mode = true;
    heuristic->mode = *(const int *)setting->values;
    return heuristic_proxy_is_recording(heuristic) ? OK : NOT_UNDERSTOOD;
  }
  if (heuristic->search || !sets_one(setting, HEURISTIC_GRAPH, TYPE_DESCRIPTOR)) return NOT_UNDERSTOOD;
  void *graph = *(void *const *)setting->values;
  heuristic->handle = description_handle(graph);
  if (!heuristic_proxy_is_recording(heuristic) || heuristic->graph) return NOT_UNDERSTOOD;
  heuristic->graph = description_of_graph(graph);
  if (!heuristic->graph) return NOT_UNDERSTOOD;
  description_retain(heuristic->graph);
  return OK;
}

static int heuristic_proxy_reveal(struct proxy *proxy, void **real) {
  struct heuristic *heuristic = (struct heuristic *)proxy;
  void *graph = heuristic->graph ? description_descriptor(heuristic->graph) : NULL;
  struct setting settings[2];
  size_t count = 0;
  if (graph) settings[count++] = (struct setting){HEURISTIC_GRAPH, TYPE_DESCRIPTOR, 1, &graph};
  if (heuristic->has_mode)
    settings[count++] = (struct setting){HEURISTIC_MODE, TYPE_HEURISTIC_MODE, 1, &heuristic->mode};
  int status = proxy_replay(proxy, settings, count, real);
  return status == OK && heuristic->search ? backend_finalize_heuristic(*real, heuristic->mode) : status;
}

static int heuristic_proxy_finalize(struct proxy *proxy) {
  struct heuristic *heuristic = (struct heuristic *)proxy;
  if (heuristic_proxy_is_recording(heuristic) && heuristic->graph && heuristic->has_mode) {
    heuristic->search = search_begin(heuristic->graph, heuristic->mode);
    if (heuristic->search) return OK;
  }
  plan_cache_note_passed_through(heuristic->handle);
  void *real;
  int status = proxy_real(proxy_descriptor(proxy), &real);
  return status == OK ? backend_finalize_heuristic(real, heuristic->mode) : status;
}

/* A search runs no heuristic before this. The frontend finalises mode B under a lock of the whole process, so
 * one that ran then would hold up every other thread's convolutions, even the remembered ones. */
static int offer_placeholders(struct proxy *proxy, const struct question *question) {
  struct search *search = ((struct heuristic *)proxy)->search;
  if (!search || !asks(question, HEURISTIC_RESULTS, TYPE_DESCRIPTOR)) return NOT_UNDERSTOOD;
  if (search_results(search) == LEFT_TO_CUDNN) return NOT_UNDERSTOOD;
  if (search_results(search) == NO_CONFIGS) return answer_count(question, 0);
  if (!wants_values(question)) return answer_count(question, PLACEHOLDERS);
  void **blanks = question->values;
  int64_t count = question->room < PLACEHOLDERS ? question->room : PLACEHOLDERS;
  for (int i = 0; i < count; i++)
    if (!config_proxy_is_blank(blanks[i]) || (i && blanks[i] == blanks[0])) return NOT_UNDERSTOOD;
  for (int i = 0; i < count; i++)
    config_proxy_fill(blanks[i], (struct placeholder){search, .without_tensor_cores = i == 1});
  return answer_count(question, count);
}

static void release(struct proxy *proxy) {
  struct heuristic *heuristic = (struct heuristic *)proxy;
  if (heuristic->search) search_release(heuristic->search);
  if (heuristic->graph) description_release(heuristic->graph);
}

static const struct role heuristic_role = {.set = heuristic_proxy_record,
                                           .finalize = heuristic_proxy_finalize,
                                           .get = offer_placeholders,
                                           .reveal = heuristic_proxy_reveal,
                                           .release = release};

int heuristic_proxy_create(void **descriptor) {
  return proxy_create(&heuristic_role, sizeof(struct heuristic), HEURISTIC, descriptor);
}
