#include "shipped/engine_proxy.h"

#include "shipped/backend.h"
#include "shipped/proxy.h"

struct engine {
  struct proxy proxy;
  struct stand_in stand_in;
};

static int answer_notes(const struct question *question, uint64_t bits) {
  int notes[MOST_NOTES], count = 0;
  for (; bits; bits &= bits - 1) notes[count++] = __builtin_ctzll(bits);
  return answer_values(question, notes, count, sizeof *notes);
}

static int get(struct proxy *proxy, const struct question *question) {
  struct stand_in stand_in = ((struct engine *)proxy)->stand_in;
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

static int reveal(struct proxy *proxy, void **real) {
  struct stand_in stand_in = ((struct engine *)proxy)->stand_in;
  if (!stand_in.search) return proxy_replay(proxy, NULL, 0, real);
  struct plan *plan;
  int status = search_resolve(stand_in, NULL, &plan);
  if (status == OK) *real = plan_facts(plan)->chosen.engine;
  return status;
}

static void release(struct proxy *proxy) {
  struct search *search = ((struct engine *)proxy)->stand_in.search;
  if (search) search_release(search);
}

static const struct role engine_role = {.get = get, .reveal = reveal, .release = release};

int engine_proxy_create(void **descriptor) {
  return proxy_create(&engine_role, sizeof(struct engine), ENGINE, descriptor);
}

bool engine_proxy_fill(void *descriptor, struct stand_in stand_in) {
  struct engine *engine = (struct engine *)proxy_of(descriptor, &engine_role);
  if (!engine || engine->proxy.real || engine->stand_in.search) return false;
  engine->stand_in = stand_in;
  search_retain(stand_in.search);
  return true;
}
