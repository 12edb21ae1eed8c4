/* Answers cudaGetDeviceProperties from memory after the first success for each device. */
#ifndef ORTPATCH_PROPERTY_CACHE_H
#define ORTPATCH_PROPERTY_CACHE_H

#include <pthread.h>
#include <stddef.h>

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

#define EMPTY_PROPERTY_CACHE              \
  {                                       \
    PTHREAD_MUTEX_INITIALIZER, {0}, {{0}} \
  }

__attribute__((visibility("hidden"))) int cached_query(struct property_cache *cache, query_function query,
                                                       size_t bytes, void *properties, int device);

#endif
