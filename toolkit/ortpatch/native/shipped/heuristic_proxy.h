/* The proxy of a heuristic. For a convolution's graph it begins a search, and offers that search's two
 * placeholder configs in place of cuDNN's ranking. */
#ifndef ORTPATCH_HEURISTIC_PROXY_H
#define ORTPATCH_HEURISTIC_PROXY_H

int heuristic_proxy_create(void **descriptor);

#endif
