/* An engine config: one of cuDNN's engines, with a value for each of its knobs. */
#ifndef ORTPATCH_ENGINE_CONFIG_H
#define ORTPATCH_ENGINE_CONFIG_H

#include <stdint.h>

#include "shipped/backend.h"

/* cuDNN's descriptors, which belong to one graph and so to one handle. */
struct engine_config {
  void *descriptor, *engine;
  struct notes notes;
};

enum { MOST_KNOBS = 20 }; /* The real rankings have had 9. */

/* The same in plain numbers, from which it can be made again for an equal graph. */
struct config_numbers {
  int64_t engine_index;
  struct notes notes;
  int64_t knob_count;
  struct knob {
    int type;
    int64_t value;
  } knobs[MOST_KNOBS];
};

/* Fills in the engine and the notes of a config that has only its descriptor. */
int engine_config_examine(struct engine_config *config);

/* It fails unless the config has fewer than MOST_KNOBS. */
int engine_config_read(const struct engine_config *config, struct config_numbers *numbers);

/* `graph` is a real descriptor. The caller discards `config`, even after a failure. */
int engine_config_make(void *graph, const struct config_numbers *numbers, struct engine_config *config);

void engine_config_discard(struct engine_config *config);

#endif
