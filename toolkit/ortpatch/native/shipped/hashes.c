#include "shipped/hashes.h"

enum { REMEMBERED = 8192 };

static uint64_t accepted[REMEMBERED];

bool hash_was_accepted(uint64_t hash) {
  return hash && __atomic_load_n(&accepted[hash % REMEMBERED], __ATOMIC_RELAXED) == hash;
}

void hash_accept(uint64_t hash) { __atomic_store_n(&accepted[hash % REMEMBERED], hash, __ATOMIC_RELAXED); }
