/* With `fuse_conv_bias=1`, ORT before 1.32 builds a fused plan, clears its output on the default stream, and
 * runs it. That stream does not wait for the convolution's own, and only slow plan building hides the race.
 *
 * So a cudaMemset between those two steps waits for the plan's stream, and is finished when it returns. It is
 * never put off, so no harm is done if the node has failed and the call is another's. */
#ifndef ORTPATCH_CLEARING_H
#define ORTPATCH_CLEARING_H

#include <stddef.h>

/* This thread has built a fused plan on that handle. NULL once it runs a plan. */
void clearing_expect(void *handle);

int clearing_memset(void *address, int value, size_t bytes);

#endif
