/* The null device's CUDA runtime: one device that computes nothing. Define CUDA_MAJOR and SM_VERSION.
 * ORTPATCH_NULL_SM is another compute capability to claim, and ORTPATCH_NULL_DEVICES another number of devices.
 * measure/devices.py adds a function that returns success for every import without an API line here. */
#include <stdlib.h>
#include <string.h>

#define API
#define DEVICE_BYTES ((size_t)80 << 30)
/* Larger copies are skipped. ORT reads shapes and indices back, and those are small. Large copies carry weights and
 * results, whose values do not matter here. */
#define LARGEST_COPY ((size_t)1 << 18)
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101 };
enum { MAJOR = 75, MINOR = 76 };

/* Each property's cudaDeviceAttr number, its offset in cudaDeviceProp for CUDA 12 and 13, and its value. */
static const struct {
  int attribute, offset_12, offset_13, value;
} properties[] = {
    {8, 296, 296, 49152},   {12, 304, 304, 65536}, {10, 308, 308, 32},        {1, 320, 320, 1024},
    {2, 324, 324, 1024},    {3, 328, 328, 1024},   {4, 332, 332, 64},         {5, 336, 336, 2147483647},
    {6, 340, 340, 65535},   {7, 344, 344, 65535},
    {16, 388, 384, 132},    {39, 624, 604, 2048},  {81, 640, 624, 233472},    {97, 696, 672, 232448},
    {MAJOR, 360, 360},      {MINOR, 364, 364},
};
#define PROPERTY_COUNT (sizeof properties / sizeof *properties)

static int value_of(size_t property) {
  int attribute = properties[property].attribute;
  if (attribute != MAJOR && attribute != MINOR) return properties[property].value;
  const char *claimed = getenv("ORTPATCH_NULL_SM");
  int version = claimed ? atoi(claimed) : SM_VERSION;
  return attribute == MAJOR ? version / 10 : version % 10;
}

static __thread int current_device;

static int device_count(void) {
  const char *claimed = getenv("ORTPATCH_NULL_DEVICES");
  return claimed ? atoi(claimed) : 1;
}

static int describe(char *out, int device) {
  const size_t memory = DEVICE_BYTES;
  if (!out) return INVALID_VALUE;
  if (device < 0 || device >= device_count()) return INVALID_DEVICE;
  memset(out, 0, CUDA_MAJOR == 12 ? 1032 : 1008);
  strcpy(out, "ortpatch null device");
  memcpy(out + 288, &memory, sizeof memory);
  for (size_t i = 0; i < PROPERTY_COUNT; i++)
    memcpy(out + (CUDA_MAJOR == 12 ? properties[i].offset_12 : properties[i].offset_13), &(int){value_of(i)}, 4);
  return 0;
}

static int give(int *out, int value) { return *out = value, 0; }

static int give_handle(void **out) {
  static size_t handles;
  *out = (void *)(__atomic_add_fetch(&handles, 1, __ATOMIC_RELAXED) << 8);
  return 0;
}

/* CUDA aligns to 256 bytes. The word before the block remembers what to free. */
static int allocate(void **out, size_t bytes) {
  char *raw = bytes < DEVICE_BYTES ? calloc(1, bytes + 256) : NULL;
  if (!raw) return OUT_OF_MEMORY;
  *out = raw + 256 - (size_t)raw % 256;
  ((void **)*out)[-1] = raw;
  return 0;
}

static int release(void *block) {
  if (block) free(((void **)block)[-1]);
  return 0;
}

static int copy(void *to, const void *from, size_t bytes) {
  if (bytes && bytes <= LARGEST_COPY) memmove(to, from, bytes);
  return 0;
}

#if CUDA_MAJOR == 12
API int cudaGetDeviceProperties_v2(char *out, int device) { return describe(out, device); }
#else
API int cudaGetDeviceProperties(char *out, int device) { return describe(out, device); }
#endif

API int cudaDeviceGetAttribute(int *out, int attribute) {
  for (size_t i = 0; i < PROPERTY_COUNT; i++)
    if (properties[i].attribute == attribute) return give(out, value_of(i));
  return give(out, 0);
}

API int cudaGetDeviceCount(int *out) { return give(out, device_count()); }
API int cudaGetDevice(int *out) { return give(out, current_device); }
API int cudaSetDevice(int device) { return give(&current_device, device); }
API int __cudaPopCallConfiguration(void) { return 0; }
API int cudaRuntimeGetVersion(int *out) { return give(out, CUDA_MAJOR * 1000); }
API int cudaDriverGetVersion(int *out) { return give(out, CUDA_MAJOR * 1000); }
API int cudaStreamSynchronize(void) { return 0; }
API int cudaStreamIsCapturing(void *stream, int *out) { return give(out, 0); }
API int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out) { return give(out, 1); }
API const char *cudaGetErrorString(void) { return "an error of the null device"; }
API const char *cudaGetErrorName(void) { return "nullDeviceError"; }
API int cudaMemGetInfo(size_t *available, size_t *total) { return *available = *total = DEVICE_BYTES, 0; }

API int cudaMalloc(void **out, size_t bytes) { return allocate(out, bytes); }
API int cudaMallocHost(void **out, size_t bytes) { return allocate(out, bytes); }
API int cudaHostAlloc(void **out, size_t bytes) { return allocate(out, bytes); }
API int cudaMallocAsync(void **out, size_t bytes) { return allocate(out, bytes); }
API int cudaMallocFromPoolAsync(void **out, size_t bytes) { return allocate(out, bytes); }
API int cudaFree(void *block) { return release(block); }
API int cudaFreeHost(void *block) { return release(block); }
API int cudaFreeAsync(void *block) { return release(block); }
API int cudaMemcpy(void *to, const void *from, size_t bytes) { return copy(to, from, bytes); }
API int cudaMemcpyAsync(void *to, const void *from, size_t bytes) { return copy(to, from, bytes); }
API int cudaMemset(void) { return 0; }
API int cudaMemsetAsync(void) { return 0; }

API int cudaStreamCreate(void **out) { return give_handle(out); }
API int cudaStreamCreateWithFlags(void **out) { return give_handle(out); }
API int cudaEventCreate(void **out) { return give_handle(out); }
API int cudaEventCreateWithFlags(void **out) { return give_handle(out); }
API int cudaMemPoolCreate(void **out) { return give_handle(out); }
API int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *data) { return function(data), 0; }

API void **__cudaRegisterFatBinary(void) {
  static void *module;
  return &module;
}
