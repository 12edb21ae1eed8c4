#include "shipped/query.h"

#include "shipped/log.h"
#include "shipped/property_cache.h"

#ifndef LEVEL /* With LEVEL this is the speed repair, which hooks.c announces. */
__attribute__((constructor)) static void announce(void) { log_line("the repair is loaded. Level: queries."); }
#endif

int CACHED_QUERY(void *properties, int device) {
  static struct property_cache cache = EMPTY_PROPERTY_CACHE;
  size_t bytes = CUDA_MAJOR == 12 ? CUDA_12_PROPERTIES_BYTES : CUDA_13_PROPERTIES_BYTES;
  return cached_query(&cache, QUERY, bytes, properties, device);
}
