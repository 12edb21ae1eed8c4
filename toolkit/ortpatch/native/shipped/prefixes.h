/* How many engine configs to fetch from a ranking.
 *
 * cuDNN spends about 40 microseconds on readying each config that it hands out, and can hand out only the
 * first N of its ranking. So a prefix that proves too short is wasted, as is the end of a long one. Under
 * `use_tf32=0` the first fit config is often the 30th, and about as far down at other sizes of one layer.
 * This keeps how far each layer's searches went. It changes their time, and never their result. */
#ifndef ORTPATCH_PREFIXES_H
#define ORTPATCH_PREFIXES_H

#include <stdint.h>

/* The next prefix to try. `tried` is the one that was too short, or 0. The result may be past the end. */
int64_t prefix_after(uint64_t layer, int64_t tried);

void prefix_note(uint64_t layer, int64_t needed);

#endif
