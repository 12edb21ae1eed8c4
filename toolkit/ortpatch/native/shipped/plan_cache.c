#include "shipped/plan_cache.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "shipped/log.h"
#include "shipped/references.h"
#include "shipped/runtime.h"

enum { BUCKETS = 512 };

struct kept {
  struct plan_key key;
  uint64_t hash;
  struct plan *plan;
  LIST_ENTRY(kept) in_bucket;
  TAILQ_ENTRY(kept) by_age;
};

struct plan_cache {
  int references;
  void *handle;
  int device;
  uint64_t serial;
  struct counts counts;
  LIST_ENTRY(plan_cache) among_open;
  pthread_mutex_t closing; /* Held to use the handle from outside ORT's calls, or to set `is_closed`. */
  bool is_closed;
  pthread_mutex_t lock; /* Guards the fields below. */
  size_t size, capacity;
  LIST_HEAD(, kept) buckets[BUCKETS];
  TAILQ_HEAD(, kept) oldest_first;
};

/* Every search takes this lock, so it is held only to walk or change the list. */
static pthread_mutex_t open_caches_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, plan_cache) open_caches;

/* Drops the oldest plans until the cache fits. They are destroyed outside the lock, so that no other thread
 * waits for cuDNN. */
static void trim(struct plan_cache *cache) {
  for (;;) {
    pthread_mutex_lock(&cache->lock);
    struct kept *oldest = cache->size > cache->capacity ? TAILQ_FIRST(&cache->oldest_first) : NULL;
    if (oldest) {
      TAILQ_REMOVE(&cache->oldest_first, oldest, by_age);
      LIST_REMOVE(oldest, in_bucket);
      cache->size--;
    }
    pthread_mutex_unlock(&cache->lock);
    if (!oldest) return;
    plan_release(oldest->plan);
    free(oldest);
  }
}

void plan_cache_open(void *handle, size_t capacity) {
  static uint64_t opened;
  int device;
  if (cudaGetDevice(&device)) return;
  struct plan_cache *cache = calloc(1, sizeof *cache);
  if (!cache) return;
  cache->device = device;
  cache->references = 1;
  cache->handle = handle;
  cache->capacity = capacity;
  pthread_mutex_init(&cache->closing, NULL);
  pthread_mutex_init(&cache->lock, NULL);
  TAILQ_INIT(&cache->oldest_first);
  pthread_mutex_lock(&open_caches_lock);
  cache->serial = ++opened;
  LIST_INSERT_HEAD(&open_caches, cache, among_open);
  pthread_mutex_unlock(&open_caches_lock);
}

/* The caller holds `open_caches_lock`. */
static struct plan_cache *find_open(void *handle) {
  struct plan_cache *cache;
  LIST_FOREACH (cache, &open_caches, among_open)
    if (cache->handle == handle) break;
  return cache;
}

void plan_cache_close(void *handle) {
  pthread_mutex_lock(&open_caches_lock);
  struct plan_cache *cache = find_open(handle);
  if (cache) LIST_REMOVE(cache, among_open);
  pthread_mutex_unlock(&open_caches_lock);
  if (!cache) return;
  pthread_mutex_lock(&cache->closing);
  cache->is_closed = true;
  pthread_mutex_unlock(&cache->closing);
  pthread_mutex_lock(&cache->lock);
  cache->capacity = 0;
  pthread_mutex_unlock(&cache->lock);
  trim(cache);
  counts_log("a cuDNN handle closed", &cache->counts);
  plan_cache_release(cache);
}

struct plan_cache *plan_cache_of(void *handle) {
  pthread_mutex_lock(&open_caches_lock);
  struct plan_cache *cache = find_open(handle);
  if (cache) retain(&cache->references);
  pthread_mutex_unlock(&open_caches_lock);
  return cache;
}

void plan_cache_release(struct plan_cache *cache) {
  if (!let_go(&cache->references)) return;
  pthread_mutex_destroy(&cache->closing);
  pthread_mutex_destroy(&cache->lock);
  free(cache);
}

int plan_cache_if_open(uint64_t serial, int (*use)(void *handle)) {
  struct plan_cache *cache;
  pthread_mutex_lock(&open_caches_lock);
  LIST_FOREACH (cache, &open_caches, among_open)
    if (cache->serial == serial) break;
  if (cache) retain(&cache->references);
  pthread_mutex_unlock(&open_caches_lock);
  if (!cache) return 0;
  pthread_mutex_lock(&cache->closing);
  int result = cache->is_closed ? 0 : use(cache->handle);
  pthread_mutex_unlock(&cache->closing);
  plan_cache_release(cache);
  return result;
}

uint64_t plan_cache_serial(const struct plan_cache *cache) { return cache->serial; }

int plan_cache_device(const struct plan_cache *cache) { return cache->device; }

struct counts *plan_cache_counts(struct plan_cache *cache) { return &cache->counts; }

struct plan *plan_cache_find(struct plan_cache *cache, struct plan_key key) {
  uint64_t hash = description_hash(key.graph);
  struct plan *plan = NULL;
  struct kept *kept;
  pthread_mutex_lock(&cache->lock);
  LIST_FOREACH (kept, &cache->buckets[hash % BUCKETS], in_bucket) {
    if (kept->hash != hash || kept->key.mode != key.mode || kept->key.filter != key.filter) continue;
    if (!description_equal(kept->key.graph, key.graph)) continue;
    TAILQ_REMOVE(&cache->oldest_first, kept, by_age);
    TAILQ_INSERT_TAIL(&cache->oldest_first, kept, by_age);
    plan = kept->plan;
    plan_retain(plan);
    counts_add(&cache->counts, PLAN_SHARED);
    break;
  }
  pthread_mutex_unlock(&cache->lock);
  return plan;
}

void plan_cache_add(struct plan_cache *cache, struct plan_key key, struct plan *plan) {
  struct kept *kept = malloc(sizeof *kept);
  if (!kept) return;
  *kept = (struct kept){.key = key, .hash = description_hash(key.graph), .plan = plan};
  plan_retain(plan);
  pthread_mutex_lock(&cache->lock);
  LIST_INSERT_HEAD(&cache->buckets[kept->hash % BUCKETS], kept, in_bucket);
  TAILQ_INSERT_TAIL(&cache->oldest_first, kept, by_age);
  if (++cache->size > cache->capacity) counts_add(&cache->counts, PLAN_DROPPED);
  pthread_mutex_unlock(&cache->lock);
  trim(cache);
}

void plan_cache_note_passed_through(void *handle) {
  struct plan_cache *cache = log_is_on() ? plan_cache_of(handle) : NULL;
  if (!cache) return;
  counts_add(&cache->counts, PLAN_PASSED_THROUGH);
  plan_cache_release(cache);
}
