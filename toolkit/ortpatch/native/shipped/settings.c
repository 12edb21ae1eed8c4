#include "shipped/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { DEFAULT_CAPACITY = 512, LARGEST_CAPACITY = 100000 };

static enum level level;

__attribute__((constructor)) static void read_level(void) {
  const char *text = getenv("ORTPATCH_SPEED");
  if (!text || !*text || !strcasecmp(text, "fastest")) {
    level = LEVEL;
  } else if (!strcasecmp(text, "fast")) {
    level = FAST;
  } else if (strcasecmp(text, "off") && strcmp(text, "0")) {
    fputs("ortpatch: ORTPATCH_SPEED must be off, fast or fastest. The speed repair is off.\n", stderr);
  }
}

enum level settings_level(void) { return level; }

size_t settings_capacity(void) {
  static int warned;
  const char *text = getenv("ORT_CUDA_CONV_PLAN_CACHE_SIZE");
  if (!text || !*text) return DEFAULT_CAPACITY;
  size_t capacity = 0;
  for (; *text >= '0' && *text <= '9' && capacity <= LARGEST_CAPACITY; text++)
    capacity = 10 * capacity + (size_t)(*text - '0');
  if (!*text && capacity <= LARGEST_CAPACITY) return capacity;
  if (!__atomic_exchange_n(&warned, 1, __ATOMIC_RELAXED))
    fputs("ortpatch: ORT_CUDA_CONV_PLAN_CACHE_SIZE must be a number from 0 to 100000. Using 512.\n", stderr);
  return DEFAULT_CAPACITY;
}
