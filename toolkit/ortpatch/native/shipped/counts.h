/* What the log says of plans and choices: for a handle when it closes, and for the process when it ends. */
#ifndef ORTPATCH_COUNTS_H
#define ORTPATCH_COUNTS_H

#include <stddef.h>

enum event {
  PLAN_BUILT,
  PLAN_SHARED,
  PLAN_DROPPED,
  PLAN_PASSED_THROUGH,
  CHOICE_REMEMBERED,
  CHOICE_REUSED,
  CHOICE_FORGOTTEN,
  EVENTS
};

struct counts {
  size_t of[EVENTS];
};

/* Adds to the process's totals too. Any thread may call it. */
void counts_add(struct counts *counts, enum event event);

void counts_log(const char *occasion, struct counts *counts);

#endif
