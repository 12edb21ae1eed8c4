/* The proxy of a knob. To name a plan the frontend makes dozens, and a stand-in fills in none. */
#ifndef ORTPATCH_KNOB_PROXY_H
#define ORTPATCH_KNOB_PROXY_H

#include <stdbool.h>

int knob_proxy_create(void **descriptor);

/* While this holds, the knobs that this thread makes are all one, which cannot be used. */
void knob_proxy_expect_unused(bool expected);
bool knob_proxy_is_unused(const void *descriptor);

#endif
