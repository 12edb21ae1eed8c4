/* The proxy of a knob. To name a plan, the frontend makes dozens of knobs for the config to fill in. A
 * placeholder config fills in none, so those need not be allocated. */
#ifndef ORTPATCH_KNOB_PROXY_H
#define ORTPATCH_KNOB_PROXY_H

#include <stdbool.h>

int knob_proxy_create(void **descriptor);

/* While this is true, each knob that this thread makes is the same static proxy, and any use of it fails. */
void knob_proxy_expect_unused(bool expected);
bool knob_proxy_is_unused(const void *descriptor);

#endif
