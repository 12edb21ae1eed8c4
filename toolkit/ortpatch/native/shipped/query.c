#include "shipped/query.h"

#include "shipped/property_cache.h"

int CACHED_QUERY(void *properties, int device) {
  static struct property_cache cache = EMPTY_PROPERTY_CACHE;
  size_t bytes = CUDA_MAJOR == 12 ? CUDA_12_PROPERTIES_BYTES : CUDA_13_PROPERTIES_BYTES;
  return cached_query(&cache, QUERY, bytes, properties, device);
}
