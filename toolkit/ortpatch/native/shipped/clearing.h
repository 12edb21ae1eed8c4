/* With `fuse_conv_bias=1`, ORT before 1.32 clears a convolution's output on the default stream, which does
 * not wait for the convolution's own. Only slow plan building hides that race.
 *
 * A cudaMemset does not say whose it is. So once a fused plan exists, each one waits for the streams of all
 * the provider's handles, and is finished when it returns. It is never put off. */
#ifndef ORTPATCH_CLEARING_H
#define ORTPATCH_CLEARING_H

#include <stddef.h>
#include <stdint.h>

void clearing_note_fused_plan(void);
int clearing_memset(void *address, int value, size_t bytes);

/* A CUDA graph can wait for nothing, and leaves out what is done on the default stream. So these two repeat
 * the clearing in the graph, if the execution that comes next has that buffer as both addend and output. */
void clearing_note_arguments(void *const *pointers, int64_t count);
int clearing_repeat_if_captured(void *handle);

#endif
