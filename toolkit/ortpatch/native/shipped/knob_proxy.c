#include "shipped/knob_proxy.h"

#include "shipped/backend.h"
#include "shipped/proxy.h"

static __thread bool expecting_unused;

static int knob_proxy_reveal(struct proxy *proxy, void **real) {
  return knob_proxy_is_unused(proxy_descriptor(proxy)) ? BAD_PARAM : proxy_replay(proxy, NULL, 0, real);
}

static const struct role knob_role = {.reveal = knob_proxy_reveal};
static struct proxy unused = {.role = &knob_role, .kind = KNOB};

int knob_proxy_create(void **descriptor) {
  if (!expecting_unused) return proxy_create(&knob_role, sizeof(struct proxy), KNOB, descriptor);
  *descriptor = proxy_descriptor(&unused);
  return OK;
}

void knob_proxy_expect_unused(bool expected) { expecting_unused = expected; }

bool knob_proxy_is_unused(const void *descriptor) { return descriptor == proxy_descriptor(&unused); }
