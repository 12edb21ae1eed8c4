/* Hashes of what cuDNN has accepted before, so that it need not be asked again.
 *
 * Only success is kept, so each failure is cuDNN's own, with its message. No plan is chosen by a hash, so a
 * collision could only put an error off until the real descriptor is made. */
#ifndef ORTPATCH_HASHES_H
#define ORTPATCH_HASHES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline uint64_t hash_mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
  return hash ^ hash >> 32;
}

uint64_t hash_bytes(const uint8_t *bytes, size_t length);

bool hash_was_accepted(uint64_t hash);
void hash_accept(uint64_t hash);

#endif
