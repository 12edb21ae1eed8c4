#include "shipped/property_cache.h"

#include <string.h>

int cached_query(struct property_cache *cache, query_function query, size_t bytes, void *properties,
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
