#include "shipped/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct number_setting {
  const char *name;
  size_t usual, largest;
  int warned;
};

static enum level level;
static size_t choice_megabytes;

static size_t read_setting_number(struct number_setting *setting) {
  const char *text = getenv(setting->name);
  if (!text || !*text) return setting->usual;
  size_t number = 0;
  for (; *text >= '0' && *text <= '9' && number <= setting->largest; text++)
    number = 10 * number + (size_t)(*text - '0');
  if (!*text && number <= setting->largest) return number;
  if (!__atomic_exchange_n(&setting->warned, 1, __ATOMIC_RELAXED))
    fprintf(stderr, "ortpatch: %s must be a number from 0 to %zu. Using %zu.\n", setting->name,
            setting->largest, setting->usual);
  return setting->usual;
}

static enum level read_level(void) {
  const char *text = getenv("ORTPATCH_SPEED");
  if (!text || !*text || !strcasecmp(text, "fastest")) return LEVEL;
  if (!strcasecmp(text, "fast")) return FAST;
  if (strcasecmp(text, "off") && strcmp(text, "0"))
    fputs("ortpatch: ORTPATCH_SPEED must be off, fast or fastest. The speed repair is off.\n", stderr);
  return OFF;
}

__attribute__((constructor)) static void read_at_load(void) {
  struct number_setting megabytes = {.name = "ORTPATCH_CHOICE_CACHE_MB", .usual = 64, .largest = 1000};
  level = read_level();
  choice_megabytes = read_setting_number(&megabytes);
}

enum level settings_level(void) { return level; }

size_t settings_choice_bytes(void) { return choice_megabytes * 1000 * 1000; }

size_t settings_capacity(void) {
  static struct number_setting plans = {
      .name = "ORT_CUDA_CONV_PLAN_CACHE_SIZE", .usual = 512, .largest = 100000};
  return read_setting_number(&plans);
}
