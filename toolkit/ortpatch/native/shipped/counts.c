#include "shipped/counts.h"

#include "shipped/log.h"

static struct counts totals;

void counts_add(struct counts *counts, enum event event) {
  if (!log_is_on()) return;
  __atomic_add_fetch(&counts->of[event], 1, __ATOMIC_RELAXED);
  __atomic_add_fetch(&totals.of[event], 1, __ATOMIC_RELAXED);
}

static size_t count_of(struct counts *counts, enum event event) {
  return __atomic_load_n(&counts->of[event], __ATOMIC_RELAXED);
}

void counts_log(const char *occasion, struct counts *counts) {
  log_line(
      "%s. Plans: %zu built, %zu shared, %zu dropped, %zu passed through. "
      "Choices: %zu remembered, %zu reused, %zu forgotten.",
      occasion, count_of(counts, PLAN_BUILT), count_of(counts, PLAN_SHARED), count_of(counts, PLAN_DROPPED),
      count_of(counts, PLAN_PASSED_THROUGH), count_of(counts, CHOICE_REMEMBERED),
      count_of(counts, CHOICE_REUSED), count_of(counts, CHOICE_FORGOTTEN));
}

/* Some programs, such as Node, never close their handles. This takes no lock and calls nothing of cuDNN's,
 * since other threads may still be running, and cuDNN may be gone. */
__attribute__((destructor)) static void log_totals(void) {
  if (count_of(&totals, PLAN_BUILT) || count_of(&totals, PLAN_PASSED_THROUGH))
    counts_log("the process ends", &totals);
}
