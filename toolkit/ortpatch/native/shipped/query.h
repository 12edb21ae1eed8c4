/* What a repaired provider imports in place of the query. Define CUDA_MAJOR. */
#ifndef ORTPATCH_QUERY_H
#define ORTPATCH_QUERY_H

#include "shipped/names.h"

#if CUDA_MAJOR == 12
#define QUERY cudaGetDeviceProperties_v2
#else
#define QUERY cudaGetDeviceProperties
#endif
#define CACHED_QUERY REPLACING(QUERY)

int QUERY(void *properties, int device);
__attribute__((visibility("default"))) int CACHED_QUERY(void *properties, int device);

#endif
