#include "shipped/engine_proxy.h"

#include "shipped/backend.h"
#include "shipped/proxy.h"
#include "shipped/stand_in_proxy.h"

static int answer_notes(const struct question *question, uint64_t bits) {
  int notes[MOST_NOTES], count = 0;
  for (; bits; bits &= bits - 1) notes[count++] = __builtin_ctzll(bits);
  return answer_values(question, notes, count, sizeof *notes);
}

static int engine_proxy_get(struct proxy *proxy, const struct question *question) {
  struct stand_in stand_in = ((struct stand_in_proxy *)proxy)->stand_in;
  if (!stand_in.search) return NOT_UNDERSTOOD;
  const struct plan_facts *found = search_found(stand_in);
  /* Once the plan is built, the frontend reads from the true notes whether a CUDA graph must keep it alive.
   */
  struct notes claimed = {.numerical = stand_in.without_tensor_cores ? 0 : TENSOR_CORES};
  struct notes notes = found ? found->chosen.notes : claimed;
  int64_t index = found ? found->engine_index : -1;
  if (asks(question, ENGINE_NUMERICAL_NOTES, TYPE_NUMERICAL_NOTE))
    return answer_notes(question, notes.numerical);
  if (asks(question, ENGINE_BEHAVIOUR_NOTES, TYPE_BEHAVIOUR_NOTE))
    return answer_notes(question, notes.behaviour);
  if (asks(question, ENGINE_INDEX, TYPE_INT64)) return answer_values(question, &index, 1, sizeof index);
  return NOT_UNDERSTOOD;
}

static const struct role engine_role = {
    .get = engine_proxy_get, .reveal = stand_in_proxy_reveal, .release = stand_in_proxy_release};

int engine_proxy_create(void **descriptor) {
  return proxy_create(&engine_role, sizeof(struct stand_in_proxy), ENGINE, descriptor);
}

bool engine_proxy_fill(void *descriptor, struct stand_in stand_in) {
  struct stand_in_proxy *engine = (struct stand_in_proxy *)proxy_of(descriptor, &engine_role);
  if (!stand_in_proxy_is_blank(engine)) return false;
  stand_in_proxy_fill(engine, stand_in);
  return true;
}
