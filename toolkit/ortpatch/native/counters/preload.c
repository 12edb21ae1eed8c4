/* The counter of `ortpatch count`. It is preloaded into any program, so it links only to the C library. */
#include "counters/redirect.h"
#include "counters/attention.h"
#include "counters/planning_time.h"
#include "counters/plans.h"
#include "counters/timeline.h"
#include "shipped/property_cache.c"

#include <fcntl.h>
#include <stdlib.h>

enum { RUNTIMES = 4, CALLERS = 64, CUDA_ERROR_SYMBOL_NOT_FOUND = 302 };

/* Every process adds to one mapped file, so children and crashes are counted. counting.py reads it. */
static struct totals {
  uint64_t use_cache, calls, query_ns;
  uint64_t queries, plans, attention_queries, attention_plans;
  uint64_t later_queries, later_plans, later_attention_queries, later_attention_plans;
  uint64_t unfiled_plans; /* Built when it was not known whether a session was starting. */
  char provider[4096];
  /* The provider may be gone when the program ends, as Java's is. So what shows its repair is noted here. */
  char repaired_import[128], speed_variable[16];
  struct timeline planning[PLANNING_KINDS];
} unshared, *totals = &unshared;

static void note_repair(const char *import) {
  const char *speed = getenv("ORTPATCH_SPEED");
  strncpy(totals->repaired_import, import, sizeof totals->repaired_import - 1);
  strncpy(totals->speed_variable, speed ? speed : "", sizeof totals->speed_variable - 1);
}

static void count_planning(enum planning_kind kind, uint64_t from_ns, uint64_t to_ns) {
  add_span(&totals->planning[kind], from_ns, to_ns);
}

enum phase { STARTING, LATER, UNKNOWN };
/* How much work of each phase is under way, in this thread and in the process. */
static __thread int in_thread[2];
static int in_process[2];

/* The recording's agent calls this with a step of 1 before some work and of -1 after it. `phase` is STARTING for making a
 * session and for its first run, and LATER for each later run. */
void ortpatch_phase(int phase, int step) {
  in_thread[phase] += step;
  ADD(in_process[phase], step);
}

/* ORT may hand a run to its own threads. They work for the phase that is under way, if only one is. */
static enum phase current_phase(void) {
  if (in_thread[STARTING] || in_thread[LATER]) return in_thread[STARTING] ? STARTING : LATER;
  int starting = __atomic_load_n(&in_process[STARTING], __ATOMIC_RELAXED);
  int later = __atomic_load_n(&in_process[LATER], __ATOMIC_RELAXED);
  if (!starting == !later) return UNKNOWN;
  return starting ? STARTING : LATER;
}

static void count_plan(int is_attention, uint64_t attention_queries) {
  enum phase phase = current_phase();
  int later = phase == LATER;
  ADD(totals->unfiled_plans, phase == UNKNOWN);
  ADD(totals->plans, 1);
  ADD(totals->later_plans, later);
  ADD(totals->attention_queries, attention_queries);
  ADD(totals->attention_plans, is_attention);
  ADD(totals->later_attention_queries, later * attention_queries);
  ADD(totals->later_attention_plans, later && is_attention);
}

static struct runtime {
  query_function real;
  size_t properties_bytes; /* 0 where unknown, and then nothing is cached. */
  struct property_cache cache;
} runtimes[RUNTIMES];

static pthread_mutex_t binding = PTHREAD_MUTEX_INITIALIZER;

static int timed_query(struct runtime *runtime, void *properties, int device) {
  uint64_t started = now_ns();
  int status = runtime->real(properties, device);
  uint64_t spent_ns = now_ns() - started;
  ADD(totals->query_ns, spent_ns);
  ADD(totals->queries, 1);
  ADD(totals->later_queries, current_phase() == LATER);
  note_query();
  time_query(spent_ns);
  return status;
}

#define RUNTIME(n)                                                                                           \
  static int timed_##n(void *properties, int device) { return timed_query(&runtimes[n], properties, device); } \
  static int entry_##n(void *properties, int device) {                                                       \
    ADD(totals->calls, 1);                                                                                   \
    if (!totals->use_cache || !runtimes[n].properties_bytes) return timed_##n(properties, device);           \
    return cached_query(&runtimes[n].cache, timed_##n, runtimes[n].properties_bytes, properties, device);    \
  }
RUNTIME(0) RUNTIME(1) RUNTIME(2) RUNTIME(3)
static const query_function entries[RUNTIMES] = {entry_0, entry_1, entry_2, entry_3};

/* At load, since a worker may later change its user or its root, or clear its environment. */
__attribute__((constructor)) static void map_totals(void) {
  const char *path = getenv("ORTPATCH_COUNT_FILE");
  int file = path && totals == &unshared ? open(path, O_RDWR | O_CLOEXEC) : -1;
  if (file < 0) return;
  void *mapped = mmap(NULL, sizeof *totals, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped != MAP_FAILED) totals = mapped;
  close(file);
}

static void *library_at(void *address) {
  Dl_info info;
  return dladdr(address, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

static size_t properties_bytes(void *real, const char *name) {
  void *library = library_at(real);
  int (*get_version)(int *) = library ? (int (*)(int *))dlsym(library, "cudaRuntimeGetVersion") : NULL;
  int version = 0, is_v2 = strstr(name, "_v2") != NULL;
  if (get_version) get_version(&version);
  if (version / 1000 == 12 && is_v2) return CUDA_12_PROPERTIES_BYTES;
  return version / 1000 == 13 && !is_v2 ? CUDA_13_PROPERTIES_BYTES : 0;
}

static query_function entry_for(void *real, const char *name) {
  query_function entry = (query_function)real;
  size_t bytes = properties_bytes(real, name);
  int is_new = 0;
  pthread_mutex_lock(&binding);
  map_totals(); /* Another library's constructor may query before ours has run. */
  for (int i = 0; i < RUNTIMES; i++) {
    if ((is_new = !runtimes[i].real)) {
      runtimes[i].real = (query_function)real;
      runtimes[i].properties_bytes = bytes;
    }
    if ((void *)runtimes[i].real == real || (void *)entries[i] == real) {
      entry = entries[i];
      break;
    }
  }
  pthread_mutex_unlock(&binding);
  /* From here on, calls that are bound by dlsym are counted too. */
  if (is_new) redirect(real, name, (void *)entry);
  return entry;
}

/* Whether `function` is a CUDA runtime's. Our own export is not, and nor is a preload of the user's that forwards to
 * us: calling either would recurse without end. */
static int is_runtimes_own(void *function) {
  for (int i = 0; i < RUNTIMES; i++)
    if ((void *)entries[i] == function) return 1;
  void *library = library_at(function);
  void *sibling = library ? dlsym(library, "cudaRuntimeGetVersion") : NULL;
  return sibling && library_at(sibling) == library;
}

/* The function of the runtime that the caller was linked with. Python loads that runtime with RTLD_LOCAL, where
 * RTLD_NEXT does not look, so the caller's own library is asked first. */
static void *find_real(void *caller, const char *name) {
  static const char *const sonames[] = {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"};
  void *library = library_at(caller);
  void *real = library ? dlsym(library, name) : NULL;
  if (!real || !is_runtimes_own(real)) real = dlsym(RTLD_NEXT, name);
  for (size_t i = 0; !real && i < sizeof sonames / sizeof *sonames; i++) {
    library = dlopen(sonames[i], RTLD_LAZY | RTLD_NOLOAD);
    if (library) real = dlsym(library, name);
  }
  return real;
}

static int forward(void *caller, const char *name, void *ourselves, void *properties, int device) {
  static __thread struct {
    void *caller, *function;
    query_function entry;
  } known[CALLERS];
  size_t slot = (uintptr_t)caller % CALLERS;
  if (known[slot].caller != caller || known[slot].function != ourselves) {
    void *real = find_real(caller, name);
    if (!real) return CUDA_ERROR_SYMBOL_NOT_FOUND;
    known[slot].entry = entry_for(real, name);
    const char *provider = count_plans(); /* Every provider queries before it first uses cuDNN. */
    if (provider) strncpy(totals->provider, provider, sizeof totals->provider - 1);
    known[slot].caller = caller;
    known[slot].function = ourselves;
  }
  return known[slot].entry(properties, device);
}

#define INTERPOSE(name)                                                          \
  int name(void *properties, int device) {                                       \
    return forward(__builtin_return_address(0), #name, name, properties, device); \
  }
INTERPOSE(cudaGetDeviceProperties)
INTERPOSE(cudaGetDeviceProperties_v2)
