/* With `fuse_conv_bias=1`, ORT before 1.32 clears a convolution's output on the default stream, which does
 * not wait for the convolution's own. Only slow plan building hides that race. So a thread that has met a
 * fused plan waits for that plan's stream before a cudaMemset, and for the clearing after it. The call itself
 * is never put off. */
#ifndef ORTPATCH_CLEARING_H
#define ORTPATCH_CLEARING_H

#include <stddef.h>

/* This thread has built or run a fused plan on that handle. */
void clearing_note_fused(void *handle);

int clearing_memset(void *address, int value, size_t bytes);

#endif
