/* Puts the real cuDNN behind the null device's descriptors. It ranks engines for a GPU that is only described to it.
 * Handles, plans and executions need a real GPU, so they are faked: every engine config builds, and none runs. */
#include "counters/redirect.h"

#include <stdlib.h>

enum { ENGINE = 2, PLAN = 5, PACK = 16, DEVICE = 38 };
enum { TYPE_HANDLE = 0, TYPE_INT64 = 3, TYPE_KNOB_TYPE = 9, TYPE_NUMERICAL_NOTE = 11, TYPE_DESCRIPTOR = 15, TYPE_CHAR = 24 };
enum { HEURISTIC_GRAPH = 201, HEURISTIC_DEVICE = 204, CONFIG_ENGINE = 300, CONFIG_KNOBS = 302, CONFIG_WORKSPACE = 303 };
enum { PLAN_CONFIG = 401, KNOB_TYPE = 600, KNOB_VALUE = 601, DEVICE_JSON = 2702 };
enum { ENGINE_GRAPH = 1300, ENGINE_INDEX = 1301, NUMERICAL_NOTES = 1303, ENGINE_DEVICE = 1307 };
enum { KNOB = 7, MOST = 64, FAKE = 2 /* This bit of an address marks a faked descriptor. */ };

/* tests/rankings/ranked_ort.py declares the same fields. */
struct choice {
  int64_t engine, knobs, notes, workspace;
} executed;
int64_t heuristics; /* How many have been asked. */

static void *device;
static int (*real_create)(int, void **), (*real_destroy)(void *), (*real_finalize)(void *);
static int (*real_set)(void *, int, int, int64_t, const void *), (*real_get)(void *, int, int, int64_t, int64_t *, void *);

static struct choice *fake(void *descriptor) {
  return (uintptr_t)descriptor & FAKE ? (struct choice *)((char *)descriptor - FAKE) : NULL;
}

static int64_t read_all(void *descriptor, int attribute, int type, int64_t room, void *values) {
  int64_t count;
  if (real_get(descriptor, attribute, type, room, &count, values)) abort();
  return count;
}

static struct choice examine(void *config) {
  struct choice choice = {0};
  void *engine, *knobs[MOST];
  int notes[MOST];
  real_create(ENGINE, &engine);
  read_all(config, CONFIG_ENGINE, TYPE_DESCRIPTOR, 1, &engine);
  read_all(engine, ENGINE_INDEX, TYPE_INT64, 1, &choice.engine);
  for (int64_t i = read_all(engine, NUMERICAL_NOTES, TYPE_NUMERICAL_NOTE, MOST, notes); i--;) choice.notes |= 1 << notes[i];
  real_destroy(engine);
  for (int i = 0; i < MOST; i++) real_create(KNOB, &knobs[i]);
  for (int64_t i = read_all(config, CONFIG_KNOBS, TYPE_DESCRIPTOR, MOST, knobs), value; i--;) {
    int type;
    read_all(knobs[i], KNOB_TYPE, TYPE_KNOB_TYPE, 1, &type);
    read_all(knobs[i], KNOB_VALUE, TYPE_INT64, 1, &value);
    choice.knobs = (choice.knobs * 1009 + value * MOST + type + 1) % 1000000007;
  }
  int64_t count;
  if (real_get(config, CONFIG_WORKSPACE, TYPE_INT64, 1, &count, &choice.workspace)) choice.workspace = -1;
  for (int i = 0; i < MOST; i++) real_destroy(knobs[i]);
  return choice;
}

static int create(int kind, void **descriptor) {
  if (kind != PLAN && kind != PACK) return real_create(kind, descriptor);
  *descriptor = (char *)calloc(1, sizeof(struct choice)) + FAKE;
  return 0;
}

static int destroy(void *descriptor) {
  if (!fake(descriptor)) return real_destroy(descriptor);
  free(fake(descriptor));
  return 0;
}

static int set(void *descriptor, int attribute, int type, int64_t count, const void *values) {
  if (attribute == PLAN_CONFIG) *fake(descriptor) = examine(*(void *const *)values);
  if (fake(descriptor) || type == TYPE_HANDLE) return 0;
  if (attribute == HEURISTIC_GRAPH) heuristics++;
  if (attribute == HEURISTIC_GRAPH && real_set(descriptor, HEURISTIC_DEVICE, TYPE_DESCRIPTOR, 1, &device)) abort();
  if (attribute == ENGINE_GRAPH && real_set(descriptor, ENGINE_DEVICE, TYPE_DESCRIPTOR, 1, &device)) abort();
  return real_set(descriptor, attribute, type, count, values);
}

/* All that is asked of a plan is its workspace. */
static int get(void *descriptor, int attribute, int type, int64_t room, int64_t *count, void *values) {
  if (!fake(descriptor)) return real_get(descriptor, attribute, type, room, count, values);
  if (type != TYPE_INT64) abort();
  if (count) *count = 1;
  *(int64_t *)values = 0;
  return 0;
}

static int finalize(void *descriptor) { return fake(descriptor) ? 0 : real_finalize(descriptor); }

static int execute(void *handle, void *plan, void *pack) {
  executed = *fake(plan);
  return 0;
}

/* Returns whether ORT will now reach the `real` library through the `null` one. */
int attach(void *null, void *real, const char *device_json) {
  const struct {
    const char *name;
    void *hook, *real;
  } hooks[] = {
      {"cudnnBackendCreateDescriptor", create, &real_create}, {"cudnnBackendDestroyDescriptor", destroy, &real_destroy},
      {"cudnnBackendSetAttribute", set, &real_set},           {"cudnnBackendGetAttribute", get, &real_get},
      {"cudnnBackendFinalize", finalize, &real_finalize},     {"cudnnBackendExecute", execute, NULL},
  };
  for (size_t i = 0; i < sizeof hooks / sizeof *hooks; i++) {
    if (hooks[i].real) *(void **)hooks[i].real = dlsym(real, hooks[i].name);
    if (!redirect(dlsym(null, hooks[i].name), hooks[i].name, hooks[i].hook)) return 0;
  }
  return !real_create(DEVICE, &device) && !real_set(device, DEVICE_JSON, TYPE_CHAR, strlen(device_json) + 1, device_json) &&
         !real_finalize(device);
}
