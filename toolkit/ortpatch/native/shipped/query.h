/* What a repaired provider imports in place of the query. Define CUDA_MAJOR. */
#ifndef ORTPATCH_QUERY_H
#define ORTPATCH_QUERY_H

#if CUDA_MAJOR == 12
#define QUERY cudaGetDeviceProperties_v2
#define CACHED_QUERY ortpatch_cached_properties_cu12
#else
#define QUERY cudaGetDeviceProperties
#define CACHED_QUERY ortpatch_cached_properties_cu13
#endif

int QUERY(void *properties, int device);
__attribute__((visibility("default"))) int CACHED_QUERY(void *properties, int device);

#endif
