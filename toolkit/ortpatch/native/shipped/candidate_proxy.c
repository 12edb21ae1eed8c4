#include "shipped/candidate_proxy.h"

#include "shipped/backend.h"
#include "shipped/engine_proxy.h"
#include "shipped/knob_proxy.h"
#include "shipped/proxy.h"
#include "shipped/stand_in_proxy.h"

struct candidate {
  struct stand_in_proxy holder;
  bool engine_asked;
};

static int answer_engine(struct candidate *candidate, const struct question *question) {
  bool resolved = search_found(candidate->holder.stand_in);
  if (!wants_values(question)) return NOT_UNDERSTOOD;
  /* Asked again before the plan is built, it is for a name to log. That is slow, and the frontend does
   * without. */
  if (candidate->engine_asked && !resolved) return NOT_SUPPORTED;
  if (!engine_proxy_fill(*(void **)question->values, candidate->holder.stand_in)) return NOT_UNDERSTOOD;
  candidate->engine_asked = true;
  knob_proxy_expect_unused(resolved);
  return answer_count(question, 1);
}

/* The frontend only holds a candidate's needs against limits that ORT never sets, and only logs its knobs. */
static int candidate_proxy_get(struct proxy *proxy, const struct question *question) {
  struct candidate *candidate = (struct candidate *)proxy;
  if (!candidate->holder.stand_in.search) return NOT_UNDERSTOOD;
  if (asks(question, CONFIG_ENGINE, TYPE_DESCRIPTOR)) return answer_engine(candidate, question);
  if (asks(question, CONFIG_KNOBS, TYPE_DESCRIPTOR)) {
    knob_proxy_expect_unused(false);
    return answer_count(question, 0);
  }
  if (asks(question, CONFIG_WORKSPACE, TYPE_INT64)) {
    search_note_workspace_question(candidate->holder.stand_in.search);
    return answer_values(question, &(int64_t){0}, 1, sizeof(int64_t));
  }
  if (asks(question, CONFIG_SHARED_MEMORY, TYPE_INT32))
    return answer_values(question, &(int32_t){0}, 1, sizeof(int32_t));
  return NOT_UNDERSTOOD;
}

static const struct role candidate_role = {
    .get = candidate_proxy_get, .reveal = stand_in_proxy_reveal, .release = stand_in_proxy_release};

static struct stand_in_proxy *holder_of(const void *descriptor) {
  return (struct stand_in_proxy *)proxy_of(descriptor, &candidate_role);
}

int candidate_proxy_create(void **descriptor) {
  return proxy_create(&candidate_role, sizeof(struct candidate), CONFIG, descriptor);
}

bool candidate_proxy_is_blank(const void *descriptor) {
  return stand_in_proxy_is_blank(holder_of(descriptor));
}

void candidate_proxy_fill(void *blank, struct stand_in stand_in) {
  stand_in_proxy_fill(holder_of(blank), stand_in);
}

struct stand_in candidate_proxy_stand_in(const void *descriptor) {
  const struct stand_in_proxy *holder = holder_of(descriptor);
  return holder ? holder->stand_in : (struct stand_in){0};
}
