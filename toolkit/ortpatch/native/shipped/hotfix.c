/* What a repaired provider imports in place of the query. Define CUDA_MAJOR. */
#include "shipped/property_cache.h"

#if CUDA_MAJOR == 12
#define QUERY cudaGetDeviceProperties_v2
#define PROPERTIES_BYTES CUDA_12_PROPERTIES_BYTES
#define CACHED_QUERY ortpatch_cached_properties_cu12
#else
#define QUERY cudaGetDeviceProperties
#define PROPERTIES_BYTES CUDA_13_PROPERTIES_BYTES
#define CACHED_QUERY ortpatch_cached_properties_cu13
#endif

int QUERY(void *properties, int device);

static struct property_cache cache = EMPTY_PROPERTY_CACHE;

int CACHED_QUERY(void *properties, int device) {
  return cached_query(&cache, QUERY, PROPERTIES_BYTES, properties, device);
}
