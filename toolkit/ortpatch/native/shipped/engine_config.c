#include "shipped/engine_config.h"

static int read_notes(void *engine, int attribute, int type, uint64_t *bits) {
  int notes[MOST_NOTES];
  int64_t count = 0;
  int status = cudnn.get(engine, attribute, type, MOST_NOTES, &count, notes);
  for (int64_t i = 0; status == OK && i < count && i < MOST_NOTES; i++)
    if (notes[i] >= 0 && notes[i] < MOST_NOTES) *bits |= (uint64_t)1 << notes[i];
  return status;
}

int engine_config_examine(struct engine_config *config) {
  int64_t count;
  void *engine = NULL;
  struct notes *notes = &config->notes;
  int status = cudnn.create(ENGINE, &engine);
  if (status == OK)
    status = cudnn.get(config->descriptor, CONFIG_ENGINE, TYPE_DESCRIPTOR, 1, &count, &engine);
  if (status == OK)
    status = read_notes(engine, ENGINE_NUMERICAL_NOTES, TYPE_NUMERICAL_NOTE, &notes->numerical);
  if (status == OK)
    status = read_notes(engine, ENGINE_BEHAVIOUR_NOTES, TYPE_BEHAVIOUR_NOTE, &notes->behaviour);
  if (status == OK) {
    config->engine = engine;
  } else {
    backend_discard(engine);
  }
  return status;
}

static int read_knob(void *descriptor, struct knob *knob) {
  int64_t count;
  int status = cudnn.get(descriptor, KNOB_TYPE, TYPE_KNOB_TYPE, 1, &count, &knob->type);
  return status == OK ? backend_read_number(descriptor, KNOB_VALUE, &knob->value) : status;
}

int engine_config_read(const struct engine_config *config, struct config_numbers *numbers) {
  void *knobs[MOST_KNOBS] = {0};
  int64_t count = 0;
  int status = backend_read_number(config->engine, ENGINE_INDEX, &numbers->engine_index);
  for (int i = 0; status == OK && i < MOST_KNOBS; i++) status = cudnn.create(KNOB, &knobs[i]);
  if (status == OK)
    status = cudnn.get(config->descriptor, CONFIG_KNOBS, TYPE_DESCRIPTOR, MOST_KNOBS, &count, knobs);
  /* cuDNN counts only the knobs that it had room for, even if that is none. So a full list may lack some. */
  if (status == OK && count >= MOST_KNOBS) status = NOT_SUPPORTED;
  for (int i = 0; status == OK && i < count; i++) status = read_knob(knobs[i], &numbers->knobs[i]);
  for (int i = 0; i < MOST_KNOBS; i++) backend_discard(knobs[i]);
  numbers->notes = config->notes;
  numbers->knob_count = count;
  return status;
}

static int make_engine(void *graph, int64_t index, void **engine) {
  int status = cudnn.create(ENGINE, engine);
  if (status == OK) status = cudnn.set(*engine, ENGINE_GRAPH, TYPE_DESCRIPTOR, 1, &graph);
  if (status == OK) status = cudnn.set(*engine, ENGINE_INDEX, TYPE_INT64, 1, &index);
  return status == OK ? cudnn.finalize(*engine) : status;
}

static int make_knob(struct knob knob, void **descriptor) {
  int status = cudnn.create(KNOB, descriptor);
  if (status == OK) status = cudnn.set(*descriptor, KNOB_TYPE, TYPE_KNOB_TYPE, 1, &knob.type);
  if (status == OK) status = cudnn.set(*descriptor, KNOB_VALUE, TYPE_INT64, 1, &knob.value);
  return status == OK ? cudnn.finalize(*descriptor) : status;
}

int engine_config_make(void *graph, const struct config_numbers *numbers, struct engine_config *config) {
  void *knobs[MOST_KNOBS] = {0};
  int64_t count = numbers->knob_count;
  *config = (struct engine_config){.notes = numbers->notes};
  int status = make_engine(graph, numbers->engine_index, &config->engine);
  for (int64_t i = 0; status == OK && i < count; i++) status = make_knob(numbers->knobs[i], &knobs[i]);
  if (status == OK) status = cudnn.create(CONFIG, &config->descriptor);
  if (status == OK)
    status = cudnn.set(config->descriptor, CONFIG_ENGINE, TYPE_DESCRIPTOR, 1, &config->engine);
  if (status == OK && count)
    status = cudnn.set(config->descriptor, CONFIG_KNOBS, TYPE_DESCRIPTOR, count, knobs);
  if (status == OK) status = cudnn.finalize(config->descriptor);
  /* cuDNN copies the knobs. Its frontend destroys them at this point too. */
  for (int64_t i = 0; i < count; i++) backend_discard(knobs[i]);
  return status;
}

void engine_config_discard(struct engine_config *config) {
  backend_discard(config->descriptor);
  backend_discard(config->engine);
}
