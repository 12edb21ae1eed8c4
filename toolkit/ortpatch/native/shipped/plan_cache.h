/* Built plans, and one cache of them for each cuDNN handle that the provider makes.
 *
 * A handle belongs to one device and one session, so a plan is never offered to another, and a cache ends with its
 * handle. Whoever was given a plan keeps it alive, so none is destroyed sooner than it would be in stock ORT. That is
 * what nodes and captured CUDA graphs rely on. Nothing is done at exit, when cuDNN may be gone. */

struct plan {
  int references;
  void *real, *config, *engine;
  int64_t workspace_bytes, engine_index;
  pthread_mutex_t running; /* cuDNN does not let two threads use one plan at once. */
  struct proxy *heuristic; /* What it was built for, with the real graph. */
  int without_tensor_cores;
  LIST_ENTRY(plan) in_bucket;
  TAILQ_ENTRY(plan) by_age;
};

enum { BUCKETS = 512 };

struct cache {
  int references;
  void *handle;
  uint64_t serial; /* Unlike a handle's address, it is never used again. */
  pthread_mutex_t lock;
  size_t size, capacity;
  LIST_HEAD(, plan) buckets[BUCKETS];
  TAILQ_HEAD(, plan) oldest_first;
  LIST_ENTRY(cache) among_open;
};

static pthread_mutex_t open_caches_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, cache) open_caches;

static uint64_t serial_of(const struct cache *cache) { return cache->serial; }

static void release_cache(struct cache *cache) {
  if (!let_go(&cache->references)) return;
  pthread_mutex_destroy(&cache->lock);
  free(cache);
}

static void release_plan(struct plan *plan) {
  if (!let_go(&plan->references)) return;
  cudnn.destroy(plan->real);
  cudnn.destroy(plan->engine);
  cudnn.destroy(plan->config);
  release_proxy(plan->heuristic);
  pthread_mutex_destroy(&plan->running);
  free(plan);
}

/* Without memory for a cache, the handle's graphs are forwarded. */
static void open_cache(void *handle, size_t capacity) {
  static uint64_t opened;
  struct cache *cache = calloc(1, sizeof *cache);
  if (!cache) return;
  cache->references = 1;
  cache->handle = handle;
  cache->capacity = capacity;
  pthread_mutex_init(&cache->lock, NULL);
  TAILQ_INIT(&cache->oldest_first);
  pthread_mutex_lock(&open_caches_lock);
  cache->serial = ++opened;
  LIST_INSERT_HEAD(&open_caches, cache, among_open);
  pthread_mutex_unlock(&open_caches_lock);
}

/* A new reference. NULL for a handle that someone else made, since we would not see it destroyed. */
static struct cache *cache_of(void *handle) {
  struct cache *cache;
  pthread_mutex_lock(&open_caches_lock);
  LIST_FOREACH(cache, &open_caches, among_open) if (cache->handle == handle) break;
  if (cache) retain(&cache->references);
  pthread_mutex_unlock(&open_caches_lock);
  return cache;
}

static void trim(struct cache *cache) {
  for (;;) {
    pthread_mutex_lock(&cache->lock);
    struct plan *oldest = cache->size > cache->capacity ? TAILQ_FIRST(&cache->oldest_first) : NULL;
    if (oldest) {
      TAILQ_REMOVE(&cache->oldest_first, oldest, by_age);
      LIST_REMOVE(oldest, in_bucket);
      cache->size--;
    }
    pthread_mutex_unlock(&cache->lock);
    if (!oldest) return;
    release_plan(oldest);
  }
}

static void close_cache(void *handle) {
  struct cache *cache;
  pthread_mutex_lock(&open_caches_lock);
  LIST_FOREACH(cache, &open_caches, among_open) if (cache->handle == handle) break;
  if (cache) LIST_REMOVE(cache, among_open);
  pthread_mutex_unlock(&open_caches_lock);
  if (!cache) return;
  pthread_mutex_lock(&cache->lock);
  cache->capacity = 0;
  pthread_mutex_unlock(&cache->lock);
  trim(cache);
  release_cache(cache);
}

/* A new reference, or NULL. */
static struct plan *find_plan(const struct proxy *heuristic, int without_tensor_cores) {
  struct cache *cache = heuristic->cache;
  struct plan *plan;
  pthread_mutex_lock(&cache->lock);
  LIST_FOREACH(plan, &cache->buckets[heuristic->hash % BUCKETS], in_bucket) {
    if (plan->heuristic->hash != heuristic->hash || plan->without_tensor_cores != without_tensor_cores) continue;
    if (!same_description(plan->heuristic, heuristic)) continue;
    TAILQ_REMOVE(&cache->oldest_first, plan, by_age);
    TAILQ_INSERT_TAIL(&cache->oldest_first, plan, by_age);
    retain(&plan->references);
    break;
  }
  pthread_mutex_unlock(&cache->lock);
  return plan;
}

static void keep_plan(struct plan *plan) {
  struct cache *cache = plan->heuristic->cache;
  retain(&plan->references);
  pthread_mutex_lock(&cache->lock);
  LIST_INSERT_HEAD(&cache->buckets[plan->heuristic->hash % BUCKETS], plan, in_bucket);
  TAILQ_INSERT_TAIL(&cache->oldest_first, plan, by_age);
  cache->size++;
  pthread_mutex_unlock(&cache->lock);
  trim(cache);
}
