/* With `fuse_conv_bias=1`, ORT clears a convolution's output on the default stream, which does not wait for
 * its own. Only slow plan building hides that race, so the clearing waits for the execution, which names the
 * stream.
 *
 * ORT calls cudaMemset for other things too. A call is a convolution's if it comes between building a fused
 * plan and running it, and has the size of that plan's output. So is every later call from that place in the
 * provider. */
#ifndef ORTPATCH_LATE_CLEAR_H
#define ORTPATCH_LATE_CLEAR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void late_clear_expect(size_t elements);
int late_clear_now_or_later(void *caller, void *address, int value, size_t bytes);
int late_clear_on_stream(void *address, int value, size_t bytes, void *stream);
void late_clear_note_arguments(void *const *pointers, int64_t count);
int late_clear_before_execution(void *handle, bool may_be_fused);

#endif
