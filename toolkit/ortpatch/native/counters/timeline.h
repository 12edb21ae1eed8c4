/* Adds up spans of time from any threads and processes, and counts a moment once however many spans cover it.
 * It takes no lock and keeps no span open, so a process that is killed only loses what it had not yet added. */

/* A tick is 16 µs, and the ring holds the last 17 s. Each word has a bit for each of 32 ticks, and above those the lap
 * of the ring that they belong to. */
enum { TICK_SHIFT = 14, TICKS_PER_WORD = 32, RING_WORDS = 1 << 15 };

struct timeline {
  uint64_t covered_ns; /* While at least one span lasted. */
  uint64_t summed_ns;
  uint64_t ring[RING_WORDS];
};

/* Returns how many of these ticks no span had covered yet. */
static int cover(uint64_t *word, uint64_t lap, uint64_t ticks) {
  uint64_t seen = __atomic_load_n(word, __ATOMIC_RELAXED), covered;
  do {
    if (seen >> TICKS_PER_WORD > lap) return 0; /* Too long ago to tell. */
    covered = seen >> TICKS_PER_WORD == lap ? seen : lap << TICKS_PER_WORD;
  } while (!__atomic_compare_exchange_n(word, &seen, covered | ticks, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return __builtin_popcountll(ticks & ~covered);
}

static void add_span(struct timeline *timeline, uint64_t from_ns, uint64_t to_ns) {
  uint64_t tick = from_ns >> TICK_SHIFT, end = to_ns >> TICK_SHIFT;
  while (tick < end) {
    uint64_t word = tick / TICKS_PER_WORD, first = tick % TICKS_PER_WORD;
    uint64_t count = end - tick < TICKS_PER_WORD - first ? end - tick : TICKS_PER_WORD - first;
    uint64_t fresh = cover(&timeline->ring[word % RING_WORDS], word / RING_WORDS, ((1ull << count) - 1) << first);
    ADD(timeline->summed_ns, count << TICK_SHIFT);
    ADD(timeline->covered_ns, fresh << TICK_SHIFT);
    tick += count;
  }
}
