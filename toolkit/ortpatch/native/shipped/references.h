/* Reference counts that any thread may change. */
#ifndef ORTPATCH_REFERENCES_H
#define ORTPATCH_REFERENCES_H

#include <stdbool.h>

static inline void retain(int *references) { __atomic_add_fetch(references, 1, __ATOMIC_RELAXED); }

/* Returns whether that was the last reference. */
static inline bool let_go(int *references) {
  return __atomic_load_n(references, __ATOMIC_ACQUIRE) == 1 ||
         !__atomic_sub_fetch(references, 1, __ATOMIC_ACQ_REL);
}

#endif
