/* Answers cudaGetDeviceProperties from memory after the first success for each device. */
#include <pthread.h>
#include <stddef.h>
#include <string.h>

/* sizeof(cudaDeviceProp), which is fixed within a major version. */
#define CUDA_12_PROPERTIES_BYTES 1032
#define CUDA_13_PROPERTIES_BYTES 1008
#define CACHED_DEVICES 64

typedef int (*query_function)(void *properties, int device);

struct property_cache {
  pthread_mutex_t filling;
  int known[CACHED_DEVICES];
  unsigned char properties[CACHED_DEVICES][CUDA_12_PROPERTIES_BYTES];
};

#define EMPTY_PROPERTY_CACHE {PTHREAD_MUTEX_INITIALIZER, {0}, {{0}}}

static int cached_query(struct property_cache *cache, query_function query, size_t bytes, void *properties,
                        int device) {
  if (!properties || device < 0 || device >= CACHED_DEVICES) return query(properties, device);
  if (!__atomic_load_n(&cache->known[device], __ATOMIC_ACQUIRE)) {
    int status = 0;
    pthread_mutex_lock(&cache->filling);
    if (!cache->known[device]) {
      status = query(cache->properties[device], device);
      if (status == 0) __atomic_store_n(&cache->known[device], 1, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&cache->filling);
    if (status != 0) return status;
  }
  memcpy(properties, cache->properties[device], bytes);
  return 0;
}
