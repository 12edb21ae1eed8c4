/* A cuDNN and CUDA runtime that abort on misuse. Their answers follow from a graph's content and device alone. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(truth) ((truth) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __func__, __LINE__, #truth), abort()))
#define COUNT(counter, step) __atomic_add_fetch(&counter, step, __ATOMIC_RELAXED) /* A lock would order the threads, and hide races. */

/* The numbers are from cudnn_graph.h. */
enum { OK, BAD_PARAM = 2000, NOT_SUPPORTED = 3000, SUBLIBRARY_UNAVAILABLE = 3009, NO_DEVICE_MEMORY = 4004 };
enum { POINTWISE, CONVOLUTION, ENGINE, CONFIG, HEURISTIC, PLAN, KNOB = 7, FORWARD_OPERATION = 10,
       BACKWARD_OPERATION = 12, POINTWISE_OPERATION, GRAPH = 15, PACK, TENSOR, MATMUL_OPERATION = 19 };
enum { HANDLE, DATA_TYPE, BOOLEAN, INT64, FLOAT, DOUBLE, POINTER, CONVOLUTION_MODE, MODE, KNOB_TYPE, NUMERICAL_NOTE = 11,
       POINTWISE_MODE = 14, DESCRIPTOR, BEHAVIOUR_NOTE = 19, INT32 = 23 };
enum { HEURISTIC_MODE = 200, HEURISTIC_GRAPH, RESULTS, SM_TARGET, CONFIG_ENGINE = 300, KNOBS = 302, CONFIG_WORKSPACE,
       SHARED_MEMORY, PLAN_HANDLE = 400, PLAN_CONFIG, PLAN_WORKSPACE, KNOB_NAME = 600, KNOB_VALUE,
       GRAPH_HANDLE = 800, OPERATIONS, DIMENSIONS = 902, PACK_POINTERS = 1001, ENGINE_GRAPH = 1300, ENGINE_INDEX,
       NUMERICAL_NOTES = 1303, BEHAVIOUR_NOTES = 1305 };
enum { MODE_B = 1, MODE_FALLBACK, MODE_A };
/* Who is calling. The oracle makes, on plain cuDNN, the choice that the library should make. */
enum { ORACLE, LIBRARY, STOCK };
enum { MOST_CONFIGS = 12, MOST_PARTS = 4, MOST_HANDLES = 32, MOST_KNOBS = 47 };

static struct handle { int open, device; } handles[MOST_HANDLES]; /* A pool, so that a new handle gets a closed one's address. */
struct descriptor {
  int kind, finalized, invalid, mode, device, part_count, executions;
  uint64_t content;
  int64_t engine, knob_count; /* Of an engine, a config or a plan. A knob has only `knobs[0]`. */
  struct knob { int type, value; } knobs[MOST_KNOBS];
  struct handle *handle;
  struct descriptor *parts[MOST_PARTS];
};
struct clear { void *address, *stream; size_t bytes, count; int after, is_awaited; }; /* `after` is a STREAM_BIT mask. */

static pthread_mutex_t handles_lock = PTHREAD_MUTEX_INITIALIZER;
static int live_descriptors, unloaded, mode_b_runs, property_queries;
static int plans_built[3], configs_fetched[3]; /* By `side`. */
static int fit_rank; /* If it is set, rankings are full, and start with so many configs that use tensor cores. */
static int longest_fetch; /* If it is set, the library is refused any longer one. */
static int passing_status = NO_DEVICE_MEMORY, extra_knobs, refuses_made_configs, misreads_made_configs;
static void (*during_synchronize)(void);
static __thread int side, current_device, last_error, heuristics_run;
static __thread int out_of_memory_for = -1; /* The kind of the next descriptor to fail. */
static __thread int calls_until_failure;    /* If it is set, one call of any kind fails for lack of memory. */
static __thread struct clear cleared;
static __thread int awaited_streams;
#define STREAM_BIT(stream) (1 << ((struct handle *)(stream) - handles))
static __thread struct { uint64_t content, config; struct clear cleared; } executed;

static uint64_t scramble(uint64_t state, uint64_t word) {
  state = (state * 31 + word + 1) * 0xd6e8feb86659fd93u;
  state = (state ^ state >> 29) * 0xd6e8feb86659fd93u;
  return state ^ state >> 31;
}
/* A number for an engine with all of its knobs. */
static uint64_t config_of(const struct descriptor *d) {
  uint64_t config = d->engine;
  for (int i = 0; i < d->knob_count; i++) config = scramble(scramble(config, d->knobs[i].type), d->knobs[i].value);
  return config;
}
#define HAS_TENSOR_CORES(d) (scramble((d)->engine, 1) % 2 == 0)
#define COMPILES(d) (scramble((d)->engine, 2) % 3 == 0)
#define IS_REFUSED(d) (scramble(config_of(d), 3) % 2 == 0)
#define HIDES_WORKSPACE(d) (scramble(config_of(d), 4) % 6 == 0)
/* The notes for down-converted inputs, a reduction in lower precision and nondeterminism, or one that is harmless. */
#define OTHER_NOTE(d) (int[]){1, 2, 4, 3, 3, 3, 5, 5, 9}[scramble((d)->engine, 5) % 9]

static size_t size_of(int type) {
  if (type == BOOLEAN) return 1;
  return type == HANDLE || type == INT64 || type == DOUBLE || type == POINTER || type == DESCRIPTOR ? 8 : 4;
}
static int fail(int status) { return last_error = status; }
static int runs_out(void) { return calls_until_failure && !--calls_until_failure; }
static int config_count(const struct descriptor *heuristic) {
  return fit_rank ? MOST_CONFIGS : heuristic->content % (MOST_CONFIGS + 1);
}
/* cuDNN may look at anything that a descriptor was made from. */
static void check_whole(const struct descriptor *d) {
  CHECK(d->finalized);
  for (int i = 0; i < d->part_count; i++) check_whole(d->parts[i]);
}

int cudnnCreate(void **handle) {
  pthread_mutex_lock(&handles_lock);
  struct handle *unused = handles;
  while (unused->open) unused++;
  *unused = (struct handle){1, current_device};
  *handle = unused;
  return pthread_mutex_unlock(&handles_lock);
}
int cudnnDestroy(void *handle) {
  pthread_mutex_lock(&handles_lock);
  CHECK(((struct handle *)handle)->open--);
  return pthread_mutex_unlock(&handles_lock);
}
size_t cudnnGetVersion(void) { return 92901; }
int cudnnGetStream(void *handle, void **stream) { return *stream = handle, OK; }
int cudnnBackendCreateDescriptor(int kind, void **descriptor) {
  COUNT(live_descriptors, 1);
  *descriptor = memcpy(malloc(sizeof(struct descriptor)), &(struct descriptor){kind}, sizeof(struct descriptor));
  return OK;
}
int cudnnBackendDestroyDescriptor(void *descriptor) {
  CHECK(descriptor && !unloaded);
  COUNT(live_descriptors, -1);
  return free(descriptor), OK;
}

static void copy_config(struct descriptor *to, const struct descriptor *from) {
  to->engine = from->engine, to->knob_count = from->knob_count;
  memcpy(to->knobs, from->knobs, from->knob_count * sizeof *to->knobs);
}
/* The attributes from which a caller makes a config of its own. Returns whether this is one. */
static int set_config(struct descriptor *d, int attribute, int64_t count, const void *values) {
  struct descriptor *const *given = values;
  if (attribute == ENGINE_INDEX) d->engine = *(const int64_t *)values;
  else if (attribute == KNOB_NAME) d->knobs->type = *(const int *)values;
  else if (attribute == KNOB_VALUE) d->knobs->value = *(const int64_t *)values + misreads_made_configs;
  else if (attribute == CONFIG_ENGINE) check_whole(*given), d->engine = (*given)->engine, d->parts[d->part_count++] = (*given)->parts[0];
  else if (attribute == KNOBS) for (; d->knob_count < count; given++) check_whole(*given), d->knobs[d->knob_count++] = *(*given)->knobs;
  else return 0;
  return 1;
}

int cudnnBackendSetAttribute(void *descriptor, int attribute, int type, int64_t count, const void *values) {
  struct descriptor *d = descriptor;
  CHECK(!d->finalized);
  if (set_config(d, attribute, count, values)) return OK;
  uint64_t content = scramble(attribute, type);
  for (int i = 0; i < count; i++) {
    uint64_t value = 0;
    memcpy(&value, (const char *)values + i * size_of(type), size_of(type));
    if (type == HANDLE) d->handle = (void *)value, value = d->device = d->handle->device;
    if (type == DESCRIPTOR) {
      struct descriptor *part = d->parts[d->part_count++] = (void *)value;
      value = part->content;
    }
    if (type == MODE) d->mode = value;
    d->invalid |= attribute == DIMENSIONS && !value;
    content = scramble(content, value);
  }
  d->content += content; /* The order of attributes means nothing. */
  return OK;
}

int cudnnBackendFinalize(void *descriptor) {
  struct descriptor *d = descriptor, *source = d->parts[0];
  CHECK(!d->finalized && (!d->handle || d->handle->open));
  if (d->invalid) return fail(BAD_PARAM);
  if (d->kind == PLAN && IS_REFUSED(source)) return fail(NOT_SUPPORTED);
  if (d->kind == out_of_memory_for) return out_of_memory_for = -1, fail(passing_status);
  if (runs_out()) return fail(NO_DEVICE_MEMORY);
  if (d->kind == CONFIG && refuses_made_configs) return fail(NOT_SUPPORTED);
  if (d->kind == ENGINE || d->kind == CONFIG) CHECK(source->kind == GRAPH && source->handle->open);
  if (d->kind == HEURISTIC) {
    CHECK(source->kind == GRAPH && source->handle->open);
    heuristics_run += side == LIBRARY;
    if (d->mode == MODE_B && side == LIBRARY) mode_b_runs++; /* Not atomic, so that the sanitizer sees two at once. */
    if (!config_count(d) && fail(NOT_SUPPORTED) && source->content & 1) return NOT_SUPPORTED;
  }
  if (d->kind == PLAN) {
    CHECK(source->kind == CONFIG && (!d->handle || d->device == source->parts[0]->device));
    copy_config(d, source);
    COUNT(plans_built[side], 1);
  }
  d->finalized = 1;
  return check_whole(d), OK;
}

static struct descriptor *fill(struct descriptor *blank, int kind, struct descriptor *graph) {
  CHECK(blank->kind == kind && !blank->finalized);
  blank->finalized = 1, blank->parts[blank->part_count++] = graph;
  return blank;
}
static void draw_config(struct descriptor *config, uint64_t seed) {
  config->engine = seed >> 20, config->knob_count = seed % 4 + extra_knobs;
  for (int i = 0; i < config->knob_count; i++)
    config->knobs[i] = (struct knob){scramble(seed, i) % MOST_KNOBS, (int)(scramble(seed, ~i) % 100) - 1};
}

static int is_fit(const struct descriptor *c) {
  return !HAS_TENSOR_CORES(c) && !COMPILES(c) && !IS_REFUSED(c) && !HIDES_WORKSPACE(c) && OTHER_NOTE(c) == 3;
}
static void rank_config(struct descriptor *config, uint64_t seed, int rank) {
  do draw_config(config, seed), seed = scramble(seed, 0);
  while (fit_rank && !(rank < fit_rank ? HAS_TENSOR_CORES(config) : is_fit(config)));
}

int cudnnBackendGetAttribute(void *descriptor, int attribute, int type, int64_t room, int64_t *count, void *values) {
  struct descriptor *d = descriptor, **blanks = values;
  int64_t answered = 1, answers[2] = {config_of(d) % 1000};
  check_whole(d);
  if (runs_out()) return fail(NO_DEVICE_MEMORY);
  if (attribute == RESULTS && side == LIBRARY && longest_fetch && room > longest_fetch) return fail(NOT_SUPPORTED);
  if (attribute == ENGINE_INDEX) answers[0] = d->engine;
  if (attribute == KNOB_NAME || attribute == KNOB_VALUE) answers[0] = attribute == KNOB_NAME ? d->knobs->type : d->knobs->value;
  /* The real cuDNN counts only the knobs that it has room for, even if that is none. */
  if (attribute == KNOBS) answered = d->knob_count < room ? d->knob_count : room;
  if (attribute == CONFIG_WORKSPACE && HIDES_WORKSPACE(d)) return fail(NOT_SUPPORTED);
  if (attribute == RESULTS) answered = config_count(d);
  if (attribute == NUMERICAL_NOTES || attribute == BEHAVIOUR_NOTES) {
    answers[0] = attribute == NUMERICAL_NOTES ? OTHER_NOTE(d) : 2; /* Only the note 0 means anything to ORT. */
    answered += attribute == NUMERICAL_NOTES ? HAS_TENSOR_CORES(d) : COMPILES(d);
  }
  if (values && room && answered > room) answered = room;
  for (int i = 0; values && room && i < answered; i++) {
    if (attribute == RESULTS) COUNT(configs_fetched[side], 1);
    if (attribute == RESULTS) rank_config(fill(blanks[i], CONFIG, d->parts[0]), scramble(d->content, i), i);
    else if (attribute == KNOBS) *fill(blanks[i], KNOB, d->parts[0])->knobs = d->knobs[i];
    else if (attribute == CONFIG_ENGINE) fill(blanks[i], ENGINE, d->parts[0])->engine = d->engine;
    else memcpy((char *)values + i * size_of(type), &answers[i], size_of(type));
  }
  if (count) *count = answered;
  return OK;
}

int cudnnBackendExecute(void *handle, void *descriptor, void *pack) {
  struct descriptor *plan = descriptor, *graph = plan->parts[0]->parts[0];
  check_whole(plan), check_whole(pack);
  CHECK(plan->kind == PLAN && ((struct handle *)handle)->open && ((struct handle *)handle)->device == graph->device);
  plan->executions++; /* Not atomic, so that the sanitizer sees two threads run one plan. */
  executed = (__typeof__(executed)){graph->content, config_of(plan), cleared};
  return OK;
}

int cudaMemsetAsync(void *address, int value, size_t bytes, void *stream) {
  return cleared = (struct clear){address, stream, bytes, cleared.count + 1, awaited_streams}, awaited_streams = 0, OK;
}
int cudaStreamSynchronize(void *stream) {
  if (stream && during_synchronize) during_synchronize();
  CHECK(!stream || ((struct handle *)stream)->open);
  return awaited_streams |= stream ? STREAM_BIT(stream) : 0, cleared.is_awaited = !stream, OK;
}
int cudaGetDevice(int *device) { return *device = current_device, OK; }
/* Device 0 is an sm_90 GPU. Device 1 is an sm_86 one, on which heuristic mode B costs no more than mode A. */
int cudaDeviceGetAttribute(int *value, int attribute, int device) {
  return *value = attribute == 75 ? 9 - device : 6 * device, OK;
}
int cudaMemset(void *address, int value, size_t bytes) { return cudaMemsetAsync(address, value, bytes, NULL); }
int cudaGetDeviceProperties(void *properties, int device) { return property_queries++, OK; }
