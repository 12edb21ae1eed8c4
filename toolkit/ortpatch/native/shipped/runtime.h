/* The part of CUDA's runtime that the speed repair uses. Each function returns 0 on success. */
#ifndef ORTPATCH_RUNTIME_H
#define ORTPATCH_RUNTIME_H

#include <stddef.h>

enum device_attribute { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 }; /* From driver_types.h. */

int cudaGetDevice(int *device);
int cudaDeviceGetAttribute(int *value, int attribute, int device);
int cudaMemset(void *address, int value, size_t bytes);
int cudaMemsetAsync(void *address, int value, size_t bytes, void *stream);
int cudaStreamSynchronize(void *stream);

#endif
