#include "shipped/engine_proxy.h"

#include "shipped/backend.h"
#include "shipped/placeholder_proxy.h"
#include "shipped/proxy.h"

static int answer_notes(const struct question *question, uint64_t bits) {
  int notes[MOST_NOTES], count = 0;
  for (; bits; bits &= bits - 1) notes[count++] = __builtin_ctzll(bits);
  return answer_values(question, notes, count, sizeof *notes);
}

static int engine_proxy_get(struct proxy *proxy, const struct question *question) {
  struct placeholder placeholder = ((struct placeholder_proxy *)proxy)->placeholder;
  if (!placeholder.search) return NOT_UNDERSTOOD;
  const struct plan_facts *facts = search_result(placeholder);
  /* Before the plan is built, the notes are the placeholder's claim. Afterwards they must be the real
   * engine's, as the frontend reads from them whether a CUDA graph must keep the plan alive. */
  struct notes claimed = {.numerical = placeholder.without_tensor_cores ? 0 : TENSOR_CORES};
  struct notes notes = facts ? facts->chosen.notes : claimed;
  int64_t index = facts ? facts->engine_index : -1;
  if (asks(question, ENGINE_NUMERICAL_NOTES, TYPE_NUMERICAL_NOTE))
    return answer_notes(question, notes.numerical);
  if (asks(question, ENGINE_BEHAVIOUR_NOTES, TYPE_BEHAVIOUR_NOTE))
    return answer_notes(question, notes.behaviour);
  if (asks(question, ENGINE_INDEX, TYPE_INT64)) return answer_values(question, &index, 1, sizeof index);
  return NOT_UNDERSTOOD;
}

static const struct role engine_role = {
    .get = engine_proxy_get, .reveal = placeholder_proxy_reveal, .release = placeholder_proxy_release};

int engine_proxy_create(void **descriptor) {
  return proxy_create(&engine_role, sizeof(struct placeholder_proxy), ENGINE, descriptor);
}

bool engine_proxy_fill(void *descriptor, struct placeholder placeholder) {
  struct placeholder_proxy *engine = (struct placeholder_proxy *)proxy_of(descriptor, &engine_role);
  if (!placeholder_proxy_is_blank(engine)) return false;
  placeholder_proxy_fill(engine, placeholder);
  return true;
}
