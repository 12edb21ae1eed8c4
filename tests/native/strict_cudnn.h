/* A cuDNN and CUDA runtime that abort on misuse. Their answers follow from a graph's content and device alone. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(truth) ((truth) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __func__, __LINE__, #truth), abort()))
#define COUNT(counter, step) __atomic_add_fetch(&counter, step, __ATOMIC_RELAXED) /* A lock would order the threads, and hide races. */

/* The numbers are from cudnn_graph.h. */
enum { OK, BAD_PARAM = 2000, NOT_SUPPORTED = 3000, NO_DEVICE_MEMORY = 4004 };
enum { POINTWISE, CONVOLUTION, ENGINE, CONFIG, HEURISTIC, PLAN, KNOB = 7, FORWARD_OPERATION = 10,
       BACKWARD_OPERATION = 12, POINTWISE_OPERATION, GRAPH = 15, PACK, TENSOR, MATMUL_OPERATION = 19 };
enum { HANDLE, DATA_TYPE, BOOLEAN, INT64, FLOAT, DOUBLE, POINTER, CONVOLUTION_MODE, MODE, NUMERICAL_NOTE = 11,
       POINTWISE_MODE = 14, DESCRIPTOR, BEHAVIOUR_NOTE = 19, INT32 = 23 };
enum { HEURISTIC_MODE = 200, HEURISTIC_GRAPH, RESULTS, SM_TARGET, CONFIG_ENGINE = 300, KNOBS = 302, CONFIG_WORKSPACE,
       SHARED_MEMORY, PLAN_HANDLE = 400, PLAN_CONFIG, PLAN_WORKSPACE, KNOB_VALUE = 601, GRAPH_HANDLE = 800, OPERATIONS,
       DIMENSIONS = 902, PACK_POINTERS = 1001, ENGINE_INDEX = 1301, NUMERICAL_NOTES = 1303, BEHAVIOUR_NOTES = 1305 };
enum { MODE_B = 1, MODE_FALLBACK, MODE_A };
/* Who is calling. The oracle makes, on plain cuDNN, the choice that the library should make. */
enum { ORACLE, LIBRARY, STOCK };
enum { MOST_CONFIGS = 12, MOST_PARTS = 4, MOST_HANDLES = 32 };

static struct handle { int open, device; } handles[MOST_HANDLES]; /* A pool, so that a new handle gets a closed one's address. */
struct descriptor {
  int kind, finalized, invalid, mode, device, part_count, executions;
  uint64_t content, config;
  struct handle *handle;
  struct descriptor *parts[MOST_PARTS];
};
struct clear { void *address, *stream; size_t bytes, count; int after, is_awaited; }; /* `after` is a STREAM_BIT mask. */

static pthread_mutex_t handles_lock = PTHREAD_MUTEX_INITIALIZER;
static int live_descriptors, unloaded, mode_b_runs, property_queries;
static int plans_built[3], configs_fetched[3]; /* By `side`. */
static __thread int side, current_device, last_error, out_of_memory_for = -1;
static __thread struct clear cleared;
static __thread int awaited_streams;
#define STREAM_BIT(stream) (1 << ((struct handle *)(stream) - handles))
static __thread struct { uint64_t content, config; struct clear cleared; } executed;

static uint64_t scramble(uint64_t state, uint64_t word) {
  state = (state * 31 + word + 1) * 0xd6e8feb86659fd93u;
  state = (state ^ state >> 29) * 0xd6e8feb86659fd93u;
  return state ^ state >> 31;
}
static int has_trait(const struct descriptor *d, int trait, int one_in) {
  return scramble(d->config, trait) % one_in == 0;
}
#define HAS_TENSOR_CORES(d) has_trait(d, 1, 2)
#define COMPILES(d) has_trait(d, 2, 3)
#define IS_REFUSED(d) has_trait(d, 3, 2)
#define HIDES_WORKSPACE(d) has_trait(d, 4, 6)
/* The notes for down-converted inputs, a reduction in lower precision and nondeterminism, or one that is harmless. */
#define OTHER_NOTE(d) (int[]){1, 2, 4, 3, 3, 3, 5, 5, 9}[scramble(d->config, 5) % 9]

static size_t size_of(int type) {
  if (type == BOOLEAN) return 1;
  return type == HANDLE || type == INT64 || type == DOUBLE || type == POINTER || type == DESCRIPTOR ? 8 : 4;
}
static int fail(int status) { return last_error = status; }
static int config_count(const struct descriptor *heuristic) {
  return heuristic->content % (MOST_CONFIGS + 1);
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

int cudnnBackendSetAttribute(void *descriptor, int attribute, int type, int64_t count, const void *values) {
  struct descriptor *d = descriptor;
  CHECK(!d->finalized);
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
  if (d->kind == out_of_memory_for) return out_of_memory_for = -1, fail(NO_DEVICE_MEMORY);
  if (d->kind == HEURISTIC) {
    CHECK(source->kind == GRAPH && source->handle->open);
    if (d->mode == MODE_B && side == LIBRARY) mode_b_runs++; /* Not atomic, so that the sanitizer sees two at once. */
    if (!config_count(d) && fail(NOT_SUPPORTED) && source->content & 1) return NOT_SUPPORTED;
  }
  if (d->kind == PLAN) {
    CHECK(source->kind == CONFIG && (!d->handle || d->device == source->parts[0]->device));
    d->config = source->config;
    COUNT(plans_built[side], 1);
  }
  d->finalized = 1;
  return check_whole(d), OK;
}

static void fill(struct descriptor *blank, int kind, struct descriptor *graph, uint64_t config) {
  CHECK(blank->kind == kind && !blank->finalized);
  *blank = (struct descriptor){kind, .finalized = 1, .part_count = 1, .parts = {graph}, .config = config};
}

int cudnnBackendGetAttribute(void *descriptor, int attribute, int type, int64_t room, int64_t *count, void *values) {
  struct descriptor *d = descriptor, **blanks = values;
  int64_t answered = 1, answers[2] = {d->config % 1000};
  check_whole(d);
  if (attribute == CONFIG_WORKSPACE && HIDES_WORKSPACE(d)) return fail(NOT_SUPPORTED);
  if (attribute == RESULTS) answered = config_count(d);
  if (attribute == NUMERICAL_NOTES || attribute == BEHAVIOUR_NOTES) {
    answers[0] = attribute == NUMERICAL_NOTES ? OTHER_NOTE(d) : 2; /* Only the note 0 means anything to ORT. */
    answered += attribute == NUMERICAL_NOTES ? HAS_TENSOR_CORES(d) : COMPILES(d);
  }
  if (values && room && answered > room) answered = room;
  for (int i = 0; values && room && i < answered; i++) {
    if (attribute == RESULTS) COUNT(configs_fetched[side], 1);
    if (attribute == RESULTS) fill(blanks[i], CONFIG, d->parts[0], scramble(d->content, i));
    else if (type == DESCRIPTOR) fill(blanks[i], attribute == KNOBS ? KNOB : ENGINE, d->parts[0], d->config);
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
  executed = (__typeof__(executed)){graph->content, plan->config, cleared};
  return OK;
}

int cudaMemsetAsync(void *address, int value, size_t bytes, void *stream) {
  return cleared = (struct clear){address, stream, bytes, cleared.count + 1, awaited_streams}, awaited_streams = 0, OK;
}
int cudaStreamSynchronize(void *stream) {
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
