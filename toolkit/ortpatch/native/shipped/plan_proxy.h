/* The proxy of a node's plan. If it is built from a placeholder config, it holds a plan that other nodes may
 * share. */
#ifndef ORTPATCH_PLAN_PROXY_H
#define ORTPATCH_PLAN_PROXY_H

int plan_proxy_create(void **descriptor);

/* `descriptor` may be a proxy, or a plan of cuDNN's own. */
int plan_proxy_execute(void *handle, void *descriptor, void *pack);

#endif
