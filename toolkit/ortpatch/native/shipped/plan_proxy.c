#include "shipped/plan_proxy.h"

#include "shipped/backend.h"
#include "shipped/clearing.h"
#include "shipped/config_proxy.h"
#include "shipped/placeholder_proxy.h"
#include "shipped/proxy.h"
#include "shipped/search.h"

struct node_plan {
  struct placeholder_proxy holder;
  void *handle;        /* Older frontends set a handle on the plan. */
  struct plan *shared; /* Set when it is finalised. The placeholder's search holds the reference. */
};

static bool plan_proxy_is_recording(const struct node_plan *plan) {
  return !plan->shared && !plan->holder.proxy.real;
}

static int plan_proxy_record(struct proxy *proxy, const struct setting *setting) {
  struct node_plan *plan = (struct node_plan *)proxy;
  if (!plan_proxy_is_recording(plan)) return NOT_UNDERSTOOD;
  if (!plan->handle && sets_one(setting, PLAN_HANDLE, TYPE_HANDLE)) {
    plan->handle = *(void *const *)setting->values;
    return plan->handle ? OK : NOT_UNDERSTOOD;
  }
  if (plan->holder.placeholder.search || !sets_one(setting, PLAN_CONFIG, TYPE_DESCRIPTOR))
    return NOT_UNDERSTOOD;
  struct placeholder placeholder = config_proxy_placeholder(*(void *const *)setting->values);
  if (!placeholder.search) return NOT_UNDERSTOOD;
  placeholder_proxy_fill(&plan->holder, placeholder);
  return OK;
}

static int plan_proxy_finalize(struct proxy *proxy) {
  struct node_plan *plan = (struct node_plan *)proxy;
  struct search *search = plan->holder.placeholder.search;
  if (!plan_proxy_is_recording(plan) || !search || (plan->handle && plan->handle != search_handle(search)))
    return NOT_UNDERSTOOD;
  int status = search_resolve(plan->holder.placeholder, plan->handle, &plan->shared);
  if (status == OK && description_operations(plan_facts(plan->shared)->graph).fused)
    clearing_expect(search_cache_serial(search));
  return status;
}

static int plan_proxy_get(struct proxy *proxy, const struct question *question) {
  struct plan *shared = ((struct node_plan *)proxy)->shared;
  if (!shared) return NOT_UNDERSTOOD;
  const struct plan_facts *facts = plan_facts(shared);
  if (asks(question, PLAN_WORKSPACE, TYPE_INT64))
    return answer_values(question, &facts->workspace_bytes, 1, sizeof facts->workspace_bytes);
  plan_lock(shared);
  int status = proxy_get(facts->real, question);
  plan_unlock(shared);
  return status;
}

static int plan_proxy_reveal(struct proxy *proxy, void **real) {
  struct node_plan *plan = (struct node_plan *)proxy;
  if (plan->shared) {
    *real = plan_facts(plan->shared)->real;
    return OK;
  }
  struct setting settings[2];
  size_t count = 0;
  if (plan->holder.placeholder.search) {
    struct plan *resolved;
    int status = search_resolve(plan->holder.placeholder, NULL, &resolved);
    if (status != OK) return status;
    settings[count++] =
        (struct setting){PLAN_CONFIG, TYPE_DESCRIPTOR, 1, &plan_facts(resolved)->chosen.descriptor};
  }
  if (plan->handle) settings[count++] = (struct setting){PLAN_HANDLE, TYPE_HANDLE, 1, &plan->handle};
  return proxy_replay(proxy, settings, count, real);
}

static const struct role plan_role = {.set = plan_proxy_record,
                                      .finalize = plan_proxy_finalize,
                                      .get = plan_proxy_get,
                                      .reveal = plan_proxy_reveal,
                                      .release = placeholder_proxy_release};

int plan_proxy_create(void **descriptor) {
  return proxy_create(&plan_role, sizeof(struct node_plan), PLAN, descriptor);
}

int plan_proxy_execute(void *handle, void *descriptor, void *pack) {
  struct node_plan *plan = (struct node_plan *)proxy_of(descriptor, &plan_role);
  struct plan *shared = plan ? plan->shared : NULL;
  void *real;
  int status = proxy_real(descriptor, &real);
  if (status != OK) return status;
  if (!shared) return cudnn.execute(handle, real, pack);
  plan_lock(shared);
  status = cudnn.execute(handle, real, pack);
  plan_unlock(shared);
  return status;
}
