/* The proxy of a candidate, which cuDNN calls an engine configuration. It may become a stand-in. */
#ifndef ORTPATCH_CANDIDATE_PROXY_H
#define ORTPATCH_CANDIDATE_PROXY_H

#include <stdbool.h>

#include "shipped/search.h"

int candidate_proxy_create(void **descriptor);

bool candidate_proxy_is_blank(const void *descriptor);
void candidate_proxy_fill(void *blank, struct stand_in stand_in);

/* Its search is NULL unless `descriptor` is a stand-in. */
struct stand_in candidate_proxy_stand_in(const void *descriptor);

#endif
