/* What the proxies of a candidate, an engine and a plan share: each starts blank, and may be given a
 * stand-in. */
#ifndef ORTPATCH_STAND_IN_PROXY_H
#define ORTPATCH_STAND_IN_PROXY_H

#include <stdbool.h>

#include "shipped/proxy.h"
#include "shipped/search.h"

struct stand_in_proxy {
  struct proxy proxy;
  struct stand_in stand_in; /* Its search is NULL until it is filled. */
};

/* Takes NULL too, which is not blank. */
bool stand_in_proxy_is_blank(const struct stand_in_proxy *holder);
void stand_in_proxy_fill(struct stand_in_proxy *blank, struct stand_in stand_in);

/* For a role. `reveal` serves a candidate and an engine, whose real descriptors belong to the plan. */
int stand_in_proxy_reveal(struct proxy *proxy, void **real);
void stand_in_proxy_release(struct proxy *proxy);

#endif
