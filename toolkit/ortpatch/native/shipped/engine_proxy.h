/* The proxy of an engine. It may become the engine of a placeholder config. */
#ifndef ORTPATCH_ENGINE_PROXY_H
#define ORTPATCH_ENGINE_PROXY_H

#include <stdbool.h>

#include "shipped/search.h"

int engine_proxy_create(void **descriptor);

/* Returns false unless `descriptor` is such a proxy, and is still blank. */
bool engine_proxy_fill(void *descriptor, struct placeholder placeholder);

#endif
