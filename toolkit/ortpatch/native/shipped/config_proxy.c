#include "shipped/config_proxy.h"

#include "shipped/backend.h"
#include "shipped/engine_proxy.h"
#include "shipped/knob_proxy.h"
#include "shipped/placeholder_proxy.h"
#include "shipped/proxy.h"

struct config_proxy {
  struct placeholder_proxy holder;
  bool engine_asked;
};

static int answer_engine(struct config_proxy *config, const struct question *question) {
  bool resolved = search_result(config->holder.placeholder);
  if (!wants_values(question)) return NOT_UNDERSTOOD;
  /* Before the plan is built, the frontend asks for the engine once to read its notes, and again only to make
   * its name, which ORT needs for nothing but the log. That is slow, and the frontend carries on if we
   * refuse. */
  if (config->engine_asked && !resolved) return NOT_SUPPORTED;
  if (!engine_proxy_fill(*(void **)question->values, config->holder.placeholder)) return NOT_UNDERSTOOD;
  config->engine_asked = true;
  knob_proxy_expect_unused(resolved);
  return answer_count(question, 1);
}

/* The frontend compares a config's workspace and shared memory only with limits that ORT never sets, and it
 * only logs the knobs. So a placeholder can claim to need nothing, and to have no knobs. */
static int config_proxy_get(struct proxy *proxy, const struct question *question) {
  struct config_proxy *config = (struct config_proxy *)proxy;
  if (!config->holder.placeholder.search) return NOT_UNDERSTOOD;
  if (asks(question, CONFIG_ENGINE, TYPE_DESCRIPTOR)) return answer_engine(config, question);
  if (asks(question, CONFIG_KNOBS, TYPE_DESCRIPTOR)) {
    knob_proxy_expect_unused(false);
    return answer_count(question, 0);
  }
  if (asks(question, CONFIG_WORKSPACE, TYPE_INT64)) {
    search_note_workspace_question(config->holder.placeholder.search);
    return answer_values(question, &(int64_t){0}, 1, sizeof(int64_t));
  }
  if (asks(question, CONFIG_SHARED_MEMORY, TYPE_INT32))
    return answer_values(question, &(int32_t){0}, 1, sizeof(int32_t));
  return NOT_UNDERSTOOD;
}

static const struct role config_role = {
    .get = config_proxy_get, .reveal = placeholder_proxy_reveal, .release = placeholder_proxy_release};

static struct placeholder_proxy *holder_of(const void *descriptor) {
  return (struct placeholder_proxy *)proxy_of(descriptor, &config_role);
}

int config_proxy_create(void **descriptor) {
  return proxy_create(&config_role, sizeof(struct config_proxy), CONFIG, descriptor);
}

bool config_proxy_is_blank(const void *descriptor) {
  return placeholder_proxy_is_blank(holder_of(descriptor));
}

void config_proxy_fill(void *blank, struct placeholder placeholder) {
  placeholder_proxy_fill(holder_of(blank), placeholder);
}

struct placeholder config_proxy_placeholder(const void *descriptor) {
  const struct placeholder_proxy *holder = holder_of(descriptor);
  return holder ? holder->placeholder : (struct placeholder){0};
}
