/* The worker's counter. It is attached to CUDA and cuDNN before ORT loads, on either device. */
#include "counters/redirect.h"
#include "counters/attention.h"

enum { HEURISTIC_MODE = 200, HEURISTIC_RESULTS = 202 };

/* worker/counter.py declares the same fields. */
struct {
  uint64_t queries, query_ns, plans, attention_queries, attention_plans, executions, launches, searches;
  uint64_t search_modes[4];
  uint64_t heuristic_ns, candidates_ns, plan_ns, descriptors_ns, execute_ns;
} ortpatch_counts;

typedef void *word; /* Stands for any integer or pointer argument: both travel in the same registers and stack slots. */

static int (*real_query)(word, word);
static int (*real_create)(int, word *);
static int (*real_set)(word, int, word, word, const int *);
static int (*real_execute)(word, word, word);
static int (*real_finalize)(word);
static int (*real_get)(word, int, word, word, word, word);
static int (*real_set_device)(word);
static int (*real_launch)(word, word, word, word);
static __thread word newest_heuristic, newest_plan;

#define TIMED(total, call)            \
  uint64_t started = now_ns();        \
  int status = (call);                \
  ADD((total), now_ns() - started);   \
  return status

static int query(word properties, word device) {
  ADD(ortpatch_counts.queries, 1);
  note_query();
  TIMED(ortpatch_counts.query_ns, real_query(properties, device));
}

static int create(int type, word *descriptor) {
  int status = real_create(type, descriptor);
  if (status != 0) return status;
  if (newest_heuristic == *descriptor) newest_heuristic = NULL; /* Its address is being reused. */
  if (newest_plan == *descriptor) newest_plan = NULL;
  if (type == HEURISTIC_DESCRIPTOR) newest_heuristic = *descriptor;
  uint64_t attention_queries = note_descriptor(type);
  if (type == PLAN_DESCRIPTOR) {
    newest_plan = *descriptor;
    ADD(ortpatch_counts.plans, 1);
    ADD(ortpatch_counts.attention_plans, graph.is_attention);
    ADD(ortpatch_counts.attention_queries, attention_queries);
  }
  return status;
}

static int set(word descriptor, int attribute, word type, word count, const int *values) {
  if (attribute == HEURISTIC_MODE && !graph.is_attention) ADD(ortpatch_counts.search_modes[*values & 3], 1);
  return real_set(descriptor, attribute, type, count, values);
}

static int execute(word handle, word plan, word arguments) {
  ADD(ortpatch_counts.executions, 1);
  TIMED(ortpatch_counts.execute_ns, real_execute(handle, plan, arguments));
}

static int set_device(word device) {
  note_other_work();
  return real_set_device(device);
}

/* nvcc puts a call to __cudaPopCallConfiguration into the host side of every kernel, so it counts launches. */
static int launch(word grid, word block, word shared_bytes, word stream) {
  ADD(ortpatch_counts.launches, 1);
  note_other_work();
  return real_launch(grid, block, shared_bytes, stream);
}

/* FusedConv runs through cuDNN's older interface, which takes up to 18 arguments and builds no plan. */
#define EIGHTEEN(t) t a, t b, t c, t d, t e, t f, t g, t h, t i, t j, t k, t l, t m, t n, t o, t p, t q, t r
#define LEGACY(name, total)                          \
  static int (*real_##name)(EIGHTEEN(word));         \
  static int name(EIGHTEEN(word)) {                  \
    ADD(ortpatch_counts.total, 1);                   \
    return real_##name(EIGHTEEN());                  \
  }
LEGACY(legacy_forward, executions)
LEGACY(legacy_fused, executions)
LEGACY(legacy_search, searches)

/* These two are called tens of thousands of times a run, so they are attached only for a breakdown. */
static int finalize(word descriptor) {
  uint64_t *total = descriptor == newest_heuristic ? &ortpatch_counts.heuristic_ns
                    : descriptor == newest_plan    ? &ortpatch_counts.plan_ns
                                                   : &ortpatch_counts.descriptors_ns;
  TIMED(*total, real_finalize(descriptor));
}

static int get(word descriptor, int attribute, word type, word wanted, word count, word values) {
  uint64_t *total = attribute == HEURISTIC_RESULTS ? &ortpatch_counts.candidates_ns : &ortpatch_counts.descriptors_ns;
  TIMED(*total, real_get(descriptor, attribute, type, wanted, count, values));
}

static const struct {
  const char *name;
  void *replacement, *real;
} hooks[] = {
    {"cudaGetDeviceProperties", query, &real_query},
    {"cudaGetDeviceProperties_v2", query, &real_query},
    {"cudaSetDevice", set_device, &real_set_device},
    {"__cudaPopCallConfiguration", launch, &real_launch},
    {"cudnnBackendCreateDescriptor", create, &real_create},
    {"cudnnBackendSetAttribute", set, &real_set},
    {"cudnnBackendExecute", execute, &real_execute},
    {"cudnnConvolutionForward", legacy_forward, &real_legacy_forward},
    {"cudnnConvolutionBiasActivationForward", legacy_fused, &real_legacy_fused},
    {"cudnnFindConvolutionForwardAlgorithmEx", legacy_search, &real_legacy_search},
    {"cudnnBackendFinalize", finalize, &real_finalize},
    {"cudnnBackendGetAttribute", get, &real_get},
};

/* Returns whether the loader now hands out the counting version of `name`. */
int ortpatch_attach(void *library, const char *name) {
  for (size_t i = 0; i < sizeof hooks / sizeof *hooks; i++) {
    void *function = strcmp(hooks[i].name, name) ? NULL : dlsym(library, name);
    if (!function) continue;
    memcpy(hooks[i].real, &function, sizeof function);
    return redirect(function, name, hooks[i].replacement) && dlsym(library, name) == hooks[i].replacement;
  }
  return 0;
}
