/* The proxy of an engine config, which is an engine with a value for each of its knobs. A heuristic's proxy
 * may fill it with a placeholder config: see search.h. */
#ifndef ORTPATCH_CONFIG_PROXY_H
#define ORTPATCH_CONFIG_PROXY_H

#include <stdbool.h>

#include "shipped/search.h"

int config_proxy_create(void **descriptor);

bool config_proxy_is_blank(const void *descriptor);
void config_proxy_fill(void *blank, struct placeholder placeholder);

/* The result's search is NULL unless `descriptor` is a placeholder config. */
struct placeholder config_proxy_placeholder(const void *descriptor);

#endif
