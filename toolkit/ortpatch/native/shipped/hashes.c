#include "shipped/hashes.h"

#include <string.h>

enum { REMEMBERED = 8192 };

static uint64_t accepted[REMEMBERED];

uint64_t hash_bytes(const uint8_t *bytes, size_t length) {
  uint64_t hash = length;
  for (size_t at = 0; at < length; at += sizeof hash) {
    uint64_t word = 0;
    memcpy(&word, bytes + at, length - at < sizeof word ? length - at : sizeof word);
    hash = hash_mix(hash, word);
  }
  return hash;
}

bool hash_was_accepted(uint64_t hash) {
  return hash && __atomic_load_n(&accepted[hash % REMEMBERED], __ATOMIC_RELAXED) == hash;
}

void hash_accept(uint64_t hash) { __atomic_store_n(&accepted[hash % REMEMBERED], hash, __ATOMIC_RELAXED); }
