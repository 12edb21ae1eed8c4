/* With `fuse_conv_bias=1`, ORT before 1.32 builds a fused plan, clears its output with cudaMemset, and runs
 * the plan. cudaMemset uses the default stream, which does not wait for the convolution's stream. Only slow
 * plan building hides that race in stock ORT, so sharing plans would expose it.
 *
 * So a cudaMemset between building and running waits for the plan's stream, and is finished when it returns.
 * We never put it off until the plan runs: the node may have failed, and the call may be another node's. */
#ifndef ORTPATCH_CLEARING_H
#define ORTPATCH_CLEARING_H

#include <stddef.h>
#include <stdint.h>

/* Notes that this thread has built a fused plan, on the plan cache with that serial. Pass 0 once it runs a
 * plan. */
void clearing_expect(uint64_t serial);

int clearing_memset(void *address, int value, size_t bytes);

#endif
