/* The proxy of a tensor, an operation or a graph. It writes its attributes down, and they reach cuDNN only if
 * their content is new, or when a plan must be built. */
#ifndef ORTPATCH_DESCRIPTION_H
#define ORTPATCH_DESCRIPTION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct description;

/* What a description is or holds. */
struct operations {
  uint8_t convolutions, spatial_dimensions;
  bool transposed, transposed_depthwise, fused;
};

/* Whether a convolution's graph uses descriptors of this kind. */
bool description_covers(int kind);
int description_create(int kind, void **descriptor);

/* NULL unless `descriptor` is a finalised graph, of which every part is understood. It then never changes. */
struct description *description_of_graph(const void *descriptor);

/* The handle that a graph names, whether or not the rest is understood. NULL for anything else. */
void *description_handle(const void *descriptor);

void *description_descriptor(struct description *description);
void description_retain(struct description *description);
void description_release(struct description *description);

uint64_t description_hash(const struct description *description);
bool description_equal(const struct description *one, const struct description *other);

/* A hash that leaves out the handle, and the sizes of all tensors but the weights. So it is the same for one
 * layer of a model, whatever the model's input. */
uint64_t description_layer_hash(const struct description *graph);

/* All that a graph says but its handle, as bytes that are equal only if all of that is. */
struct serialized {
  size_t length;
  uint8_t bytes[2048];
};

/* Returns false if it does not fit. */
bool description_serialize(const struct description *graph, struct serialized *serialized);

struct operations description_operations(const struct description *graph);

#endif
