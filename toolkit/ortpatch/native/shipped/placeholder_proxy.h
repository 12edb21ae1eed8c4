/* What the proxies of an engine config, an engine and a plan share: each starts blank, and may be given a
 * placeholder config. */
#ifndef ORTPATCH_PLACEHOLDER_PROXY_H
#define ORTPATCH_PLACEHOLDER_PROXY_H

#include <stdbool.h>

#include "shipped/proxy.h"
#include "shipped/search.h"

struct placeholder_proxy {
  struct proxy proxy;
  struct placeholder placeholder; /* Its search is NULL until it is filled. */
};

/* False for NULL. */
bool placeholder_proxy_is_blank(const struct placeholder_proxy *holder);
void placeholder_proxy_fill(struct placeholder_proxy *blank, struct placeholder placeholder);

/* For a `struct role`. `reveal` serves a config and an engine, whose real descriptors belong to the plan. */
int placeholder_proxy_reveal(struct proxy *proxy, void **real);
void placeholder_proxy_release(struct proxy *proxy);

#endif
