#include "shipped/prefixes.h"

#include <string.h>

enum { LAYERS = 4096, RECENT = 6, LONGEST = UINT8_MAX };

/* It fits one atomic word, so that no lock is needed. */
struct history {
  uint16_t tag;
  uint8_t needed[RECENT];
} __attribute__((aligned(8)));

static struct history histories[LAYERS];

static struct history history_of(uint64_t layer) {
  struct history history;
  __atomic_load(&histories[layer % LAYERS], &history, __ATOMIC_RELAXED);
  uint16_t tag = layer >> 48;
  return history.tag == tag ? history : (struct history){.tag = tag};
}

int64_t prefix_after(uint64_t layer, int64_t tried) {
  struct history history = history_of(layer);
  int64_t least = INT64_MAX, most = 0;
  for (int i = 0; i < RECENT; i++) {
    int64_t needed = history.needed[i];
    if (needed > tried && needed < least) least = needed;
    if (needed > most) most = needed;
  }
  if (most > tried) return 4 * least <= most ? least : most;
  return tried < 1 ? 1 : tried < 3 ? 3 : tried < 8 ? 8 : INT64_MAX;
}

void prefix_note(uint64_t layer, int64_t needed) {
  struct history history = history_of(layer);
  memmove(history.needed + 1, history.needed, RECENT - 1);
  history.needed[0] = needed < LONGEST ? needed : LONGEST;
  __atomic_store(&histories[layer % LAYERS], &history, __ATOMIC_RELAXED);
}
