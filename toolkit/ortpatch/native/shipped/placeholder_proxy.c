#include "shipped/placeholder_proxy.h"

#include "shipped/backend.h"

bool placeholder_proxy_is_blank(const struct placeholder_proxy *holder) {
  return holder && !holder->proxy.real && !holder->placeholder.search;
}

void placeholder_proxy_fill(struct placeholder_proxy *blank, struct placeholder placeholder) {
  blank->placeholder = placeholder;
  search_retain(placeholder.search);
}

int placeholder_proxy_reveal(struct proxy *proxy, void **real) {
  struct placeholder placeholder = ((struct placeholder_proxy *)proxy)->placeholder;
  if (!placeholder.search) return proxy_replay(proxy, NULL, 0, real);
  struct plan *plan;
  int status = search_resolve(placeholder, NULL, &plan);
  if (status != OK) return status;
  const struct engine_config *chosen = &plan_facts(plan)->chosen;
  *real = proxy->kind == ENGINE ? chosen->engine : chosen->descriptor;
  return OK;
}

void placeholder_proxy_release(struct proxy *proxy) {
  struct search *search = ((struct placeholder_proxy *)proxy)->placeholder.search;
  if (search) search_release(search);
}
