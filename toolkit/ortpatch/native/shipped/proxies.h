/* What the provider holds in place of cuDNN's descriptors. A proxy writes down the attributes that it is given,
 * and makes the real descriptor only when cuDNN has to see it. */

enum role {
  RECORDING,   /* Not finalised, and understood so far. */
  DESCRIBED,   /* Finalised and understood, as are its parts. Its log never changes again. */
  FORWARDED,   /* Not understood: every call goes to the real descriptor. */
  STANDING_IN, /* A candidate, its engine or its plan, which search.h answers for. */
};

struct proxy {
  int references;
  uint8_t kind, role, length; /* `length` counts the words of `log`. */
  uint8_t mode;               /* A heuristic's. */
  uint8_t convolutions;       /* The operations of that kind that it is or holds. */
  uint8_t without_tensor_cores, engine_asked, workspace_asked; /* A candidate's. */
  int failure;                /* A heuristic's, once a search has failed. */
  uint64_t hash;
  void *real;
  struct cache *cache;     /* That of the handle which it names. A heuristic's is its graph's. */
  struct proxy *source;    /* The heuristic of a candidate, or the candidate of an engine. */
  struct ranking *ranking; /* A heuristic's, from cuDNN's answer until a plan is built. */
  struct plan *plan;       /* A plan's or a candidate's. */
  uint64_t log[];          /* For each attribute, a `struct entry` and then its values in whole words. */
};

struct entry {
  uint16_t attribute, type, count, words;
} __attribute__((may_alias));

enum { LOG_WORDS = 48, REMEMBERED_HASHES = 8192, NOT_RECORDED = -1 };

/* The attributes that a convolution's graph is known to use. With any other, a descriptor is forwarded. */
static const struct {
  uint16_t first, last;
} understood[TENSOR + 1] = {
    [POINTWISE] = {0, 8},
    [CONVOLUTION] = {100, 106},
    [HEURISTIC] = {HEURISTIC_MODE, HEURISTIC_GRAPH},
    [PLAN] = {PLAN_HANDLE, PLAN_CONFIG},
    [FORWARD_OPERATION] = {700, 705},
    [BACKWARD_OPERATION] = {706, 711},
    [POINTWISE_OPERATION] = {750, 755},
    [GRAPH] = {800, 801},
    [TENSOR] = {900, 909},
};

static const uint8_t value_bytes[TYPE_REORDERING + 1] = {
    [TYPE_HANDLE] = 8,           [TYPE_DATA_TYPE] = 4,      [TYPE_BOOLEAN] = 1,         [TYPE_INT64] = 8,
    [TYPE_FLOAT] = 4,            [TYPE_DOUBLE] = 8,         [TYPE_DESCRIPTOR] = 8,      [TYPE_REORDERING] = 4,
    [TYPE_CONVOLUTION_MODE] = 4, [TYPE_HEURISTIC_MODE] = 4, [TYPE_NAN_PROPAGATION] = 4, [TYPE_POINTWISE_MODE] = 4,
};

/* In plan_cache.h and search.h. */
static struct cache *cache_of(void *handle);
static uint64_t serial_of(const struct cache *cache);
static void release_cache(struct cache *cache);
static void release_plan(struct plan *plan);
static void forget_ranking(struct proxy *heuristic);
static int real_of_stand_in(struct proxy *proxy, void **real);

/* cuDNN's own descriptors are aligned, so an odd address marks one of ours. */
static struct proxy *proxy_of(const void *descriptor) {
  return (uintptr_t)descriptor & 1 ? (struct proxy *)((uintptr_t)descriptor - 1) : NULL;
}

static void *descriptor_of(struct proxy *proxy) { return (char *)proxy + 1; }

#define EACH_ENTRY(entry, proxy)                                          \
  for (const struct entry *entry = (const void *)(proxy)->log;            \
       (const uint64_t *)entry < (proxy)->log + (proxy)->length; entry += 1 + entry->words)

static struct proxy *part(const struct entry *entry, int number) {
  return proxy_of((void *)(uintptr_t)((const uint64_t *)(entry + 1))[number]);
}

static int parts(const struct entry *entry) { return entry->type == TYPE_DESCRIPTOR ? entry->count : 0; }

/* The descriptor that this one is built on: a heuristic's graph, or a plan's candidate. */
static struct proxy *only_part(const struct proxy *proxy) {
  struct proxy *found = NULL;
  int count = 0;
  EACH_ENTRY(entry, proxy) if (parts(entry)) found = part(entry, 0), count += parts(entry);
  return count == 1 ? found : NULL;
}

static int has_proxy(int kind) {
  return kind == ENGINE || kind == CONFIG || kind == KNOB || (kind >= 0 && kind <= TENSOR && understood[kind].last);
}

static int create_proxy(int kind, void **descriptor) {
  struct proxy *proxy = malloc(sizeof *proxy + (understood[kind].last ? LOG_WORDS * 8 : 0));
  if (!proxy) return OUT_OF_MEMORY;
  *proxy = (struct proxy){.references = 1, .kind = (uint8_t)kind};
  *descriptor = descriptor_of(proxy);
  return OK;
}

static void release_proxy(struct proxy *proxy) {
  if (!let_go(&proxy->references)) return;
  if (proxy->real) cudnn.destroy(proxy->real);
  if (proxy->ranking) forget_ranking(proxy);
  if (proxy->plan) release_plan(proxy->plan);
  if (proxy->source) release_proxy(proxy->source);
  EACH_ENTRY(entry, proxy) for (int i = 0; i < parts(entry); i++) release_proxy(part(entry, i));
  if (proxy->cache) release_cache(proxy->cache);
  free(proxy);
}

static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
  return hash ^ hash >> 32;
}

static int may_be_part(const struct proxy *whole, const struct proxy *proxy) {
  if (!proxy) return 0;
  if (whole->kind == PLAN) return proxy->kind == CONFIG && proxy->role == STANDING_IN;
  return proxy->role == DESCRIBED && (whole->kind != HEURISTIC || proxy->kind == GRAPH);
}

/* Returns NOT_RECORDED, having changed nothing, for whatever is not understood. */
static int record(struct proxy *proxy, int attribute, int type, int64_t count, const void *values) {
  if (proxy->role != RECORDING || !understood[proxy->kind].last || attribute < understood[proxy->kind].first ||
      attribute > understood[proxy->kind].last || type < 0 || type > TYPE_REORDERING || !value_bytes[type] ||
      !values || count < 1 || count > LOG_WORDS)
    return NOT_RECORDED;
  size_t bytes = (size_t)count * value_bytes[type], words = (bytes + 7) / 8;
  void *const *pointers = values;
  if (proxy->length + 1 + words > LOG_WORDS) return NOT_RECORDED;
  for (int i = 0; type == TYPE_DESCRIPTOR && i < count; i++)
    if (!may_be_part(proxy, proxy_of(pointers[i]))) return NOT_RECORDED;
  if (type == TYPE_HANDLE && (count != 1 || proxy->cache || !(proxy->cache = cache_of(pointers[0]))))
    return NOT_RECORDED;

  uint64_t *end = proxy->log + proxy->length;
  struct entry *entry = (struct entry *)end;
  *entry = (struct entry){(uint16_t)attribute, (uint16_t)type, (uint16_t)count, (uint16_t)words};
  end[words] = 0;
  memcpy(end + 1, values, bytes);
  proxy->length += (uint8_t)(1 + words);
  proxy->hash = mix(proxy->hash, type == TYPE_HANDLE ? serial_of(proxy->cache) : end[0]);
  for (int i = 0; i < (int)words; i++) {
    struct proxy *held = parts(entry) ? part(entry, i) : NULL;
    proxy->hash = mix(proxy->hash, held ? held->hash : end[1 + i]);
    if (!held) continue;
    retain(&held->references);
    proxy->convolutions += held->convolutions;
  }
  return OK;
}

/* Plans are shared on this comparison, never on a hash alone. */
static int same_description(const struct proxy *one, const struct proxy *other) {
  if (one->kind != other->kind || one->length != other->length) return 0;
  EACH_ENTRY(entry, one) {
    const struct entry *twin = (const void *)(other->log + ((const uint64_t *)entry - one->log));
    if (memcmp(entry, twin, sizeof *entry)) return 0;
    if (!parts(entry) && memcmp(entry + 1, twin + 1, entry->words * 8u)) return 0;
    for (int i = 0; i < parts(entry); i++)
      if (!same_description(part(entry, i), part(twin, i))) return 0;
  }
  return 1;
}

static int real_of(void *descriptor, void **real);

/* A copy of `descriptors` that holds no proxy. The caller frees it. */
static int real_list(void *const *descriptors, int64_t count, void ***list) {
  int status = (*list = calloc((size_t)count, sizeof **list)) ? OK : OUT_OF_MEMORY;
  for (int64_t i = 0; status == OK && i < count; i++) status = real_of(descriptors[i], &(*list)[i]);
  return status;
}

static int set_real(void *real, int attribute, int type, int64_t count, const void *values) {
  if (type != TYPE_DESCRIPTOR || !values || count < 1) return cudnn.set(real, attribute, type, count, values);
  void **list;
  int status = real_list(values, count, &list);
  if (status == OK) status = cudnn.set(real, attribute, type, count, list);
  free(list);
  return status;
}

/* Makes the calls that were put off. */
static int replay(struct proxy *proxy, int finalized) {
  void *real;
  int status = cudnn.create(proxy->kind, &real);
  if (status != OK) return status;
  EACH_ENTRY(entry, proxy)
    if (status == OK) status = set_real(real, entry->attribute, entry->type, entry->count, entry + 1);
  if (status == OK && finalized) status = finalize_in_mode(real, proxy->mode);
  if (status == OK) proxy->real = real;
  else cudnn.destroy(real);
  return status;
}

/* The descriptor that cuDNN knows. One that is not finalised yet is forwarded from here on. */
static int real_of(void *descriptor, void **real) {
  struct proxy *proxy = proxy_of(descriptor);
  if (!proxy) return *real = descriptor, OK;
  if (proxy->role == STANDING_IN && !proxy->real) return real_of_stand_in(proxy, real);
  int status = proxy->real ? OK : replay(proxy, proxy->role == DESCRIBED);
  if (status == OK && proxy->role == RECORDING) proxy->role = FORWARDED;
  *real = proxy->real;
  return status;
}

/* Hashes of what cuDNN has accepted. Only success is kept, so each failure is cuDNN's own, with its message.
 * A collision could only put an error off until the real descriptor is made. */
static uint64_t accepted_hashes[REMEMBERED_HASHES];

static int was_accepted(const struct proxy *proxy) {
  return proxy->hash &&
         __atomic_load_n(&accepted_hashes[proxy->hash % REMEMBERED_HASHES], __ATOMIC_RELAXED) == proxy->hash;
}

static void accept_description(struct proxy *proxy) {
  if (!was_accepted(proxy))
    __atomic_store_n(&accepted_hashes[proxy->hash % REMEMBERED_HASHES], proxy->hash, __ATOMIC_RELAXED);
  proxy->role = DESCRIBED;
  if (proxy->kind == FORWARD_OPERATION || proxy->kind == BACKWARD_OPERATION) proxy->convolutions++;
}
