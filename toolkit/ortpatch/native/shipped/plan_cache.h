/* A cache of plans for each cuDNN handle that the provider makes.
 *
 * A handle belongs to one device and one session, so a plan is never offered to another, and a cache ends
 * with its handle. Nothing is done at exit, when cuDNN may be gone. */
#ifndef ORTPATCH_PLAN_CACHE_H
#define ORTPATCH_PLAN_CACHE_H

#include <stddef.h>
#include <stdint.h>

#include "shipped/counts.h"
#include "shipped/description.h"
#include "shipped/plan.h"

struct plan_cache;

/* Plans are shared where all of this is equal, and never on a hash alone. */
struct plan_key {
  struct description *graph;
  int mode, filter;
};

/* For a handle that was just made, on the thread's current device. If that fails, the handle's graphs are
 * left to cuDNN. */
void plan_cache_open(void *handle, size_t capacity);
void plan_cache_close(void *handle);

/* A new reference. NULL for a handle that someone else made, since we would not see it destroyed. */
struct plan_cache *plan_cache_of(void *handle);
void plan_cache_release(struct plan_cache *cache);

/* A number for this cache alone. A handle's address will not do, as a later handle may get the same. */
uint64_t plan_cache_serial(const struct plan_cache *cache);
int plan_cache_device(const struct plan_cache *cache);
struct counts *plan_cache_counts(struct plan_cache *cache);

/* Calls `use` with the handle of the cache that has this serial, and returns its result. Returns 0 if that
 * handle is closed. It cannot close meanwhile, and no other handle waits. */
int plan_cache_if_open(uint64_t serial, int (*use)(void *handle));

/* A new reference, or NULL. */
struct plan *plan_cache_find(struct plan_cache *cache, struct plan_key key);

/* `plan` must have been built from `key.graph` itself, since only the plan keeps that graph alive. A full
 * cache drops the plan that was used longest ago. */
void plan_cache_add(struct plan_cache *cache, struct plan_key key, struct plan *plan);

/* Counts, for the log, a graph that is left to cuDNN. */
void plan_cache_note_passed_through(void *handle);

#endif
