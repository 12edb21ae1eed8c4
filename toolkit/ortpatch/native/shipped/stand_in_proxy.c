#include "shipped/stand_in_proxy.h"

#include "shipped/backend.h"

bool stand_in_proxy_is_blank(const struct stand_in_proxy *holder) {
  return holder && !holder->proxy.real && !holder->stand_in.search;
}

void stand_in_proxy_fill(struct stand_in_proxy *blank, struct stand_in stand_in) {
  blank->stand_in = stand_in;
  search_retain(stand_in.search);
}

int stand_in_proxy_reveal(struct proxy *proxy, void **real) {
  struct stand_in stand_in = ((struct stand_in_proxy *)proxy)->stand_in;
  if (!stand_in.search) return proxy_replay(proxy, NULL, 0, real);
  struct plan *plan;
  int status = search_resolve(stand_in, NULL, &plan);
  if (status != OK) return status;
  const struct contender *chosen = &plan_facts(plan)->chosen;
  *real = proxy->kind == ENGINE ? chosen->engine : chosen->config;
  return OK;
}

void stand_in_proxy_release(struct proxy *proxy) {
  struct search *search = ((struct stand_in_proxy *)proxy)->stand_in.search;
  if (search) search_release(search);
}
