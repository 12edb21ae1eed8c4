#include "shipped/description.h"

#include <string.h>

#include "shipped/backend.h"
#include "shipped/hashes.h"
#include "shipped/proxy.h"

enum { MOST_WORDS = 32 };

struct description {
  struct proxy proxy;
  bool complete;  /* Finalised with nothing but understood attributes and parts. */
  uint8_t length; /* The words of `log` that are in use. */
  struct operations operations;
  uint64_t hash;
  void *handle;
  uint64_t log[]; /* For each attribute, a `struct entry` and then its values in whole words. */
};

struct entry {
  uint16_t attribute, type, count, words;
} __attribute__((may_alias));

/* For each kind, the range of attributes that a convolution's graph is known to use, and the words of `log`
 * that they need. ORT 1.32 keeps each node's descriptions for many shapes, so spare words would cost page
 * faults on every new shape. */
static const struct {
  int first, last;
  size_t words;
} understood[TENSOR + 1] = {
    [POINTWISE] = {0, 8, 18},
    [CONVOLUTION] = {100, CONVOLUTION_DIMENSIONS, 22},
    [FORWARD_OPERATION] = {700, 705, 12},
    [BACKWARD_OPERATION] = {706, 711, 12},
    [POINTWISE_OPERATION] = {750, 755, 12},
    [GRAPH] = {GRAPH_HANDLE, GRAPH_OPERATIONS, 8},
    [TENSOR] = {900, 909, 24},
};

static const uint8_t value_bytes[TYPE_REORDERING + 1] = {
    [TYPE_HANDLE] = 8,          [TYPE_DATA_TYPE] = 4,      [TYPE_BOOLEAN] = 1,
    [TYPE_INT64] = 8,           [TYPE_FLOAT] = 4,          [TYPE_DOUBLE] = 8,
    [TYPE_DESCRIPTOR] = 8,      [TYPE_REORDERING] = 4,     [TYPE_CONVOLUTION_MODE] = 4,
    [TYPE_NAN_PROPAGATION] = 4, [TYPE_POINTWISE_MODE] = 4,
};

static const struct role description_role;

#define EACH_ENTRY(entry, description)                               \
  for (const struct entry *entry = (const void *)(description)->log; \
       (const uint64_t *)entry < (description)->log + (description)->length; entry += 1 + entry->words)

static struct description *description_of(const void *descriptor) {
  return (struct description *)proxy_of(descriptor, &description_role);
}

static const uint64_t *values_of(const struct entry *entry) { return (const uint64_t *)(entry + 1); }

static int parts(const struct entry *entry) { return entry->type == TYPE_DESCRIPTOR ? entry->count : 0; }

static struct description *part(const struct entry *entry, int number) {
  return description_of((void *)(uintptr_t)values_of(entry)[number]);
}

static bool is_recording(const struct description *description) {
  return !description->complete && !description->proxy.real;
}

static bool is_understood(int kind, const struct setting *setting) {
  if (setting->attribute < understood[kind].first || setting->attribute > understood[kind].last) return false;
  if (setting->type < 0 || setting->type > TYPE_REORDERING || !value_bytes[setting->type]) return false;
  if (!setting->values || setting->count < 1 || setting->count > MOST_WORDS) return false;
  for (int i = 0; setting->type == TYPE_DESCRIPTOR && i < setting->count; i++) {
    const struct description *held = description_of(((void *const *)setting->values)[i]);
    if (!held || !held->complete) return false;
  }
  return true;
}

static void add_operations(struct operations *whole, struct operations part) {
  whole->convolutions += part.convolutions;
  whole->transposed |= part.transposed;
  whole->transposed_depthwise |= part.transposed_depthwise;
  whole->fused |= part.fused;
  if (part.spatial_dimensions) whole->spatial_dimensions = part.spatial_dimensions;
}

static int record(struct proxy *proxy, const struct setting *setting) {
  struct description *description = (struct description *)proxy;
  if (proxy->kind == GRAPH && !description->complete && sets_one(setting, GRAPH_HANDLE, TYPE_HANDLE))
    description->handle = *(void *const *)setting->values;
  if (!is_recording(description) || !is_understood(proxy->kind, setting)) return NOT_UNDERSTOOD;
  size_t bytes = (size_t)setting->count * value_bytes[setting->type], words = (bytes + 7) / 8;
  if (description->length + 1 + words > understood[proxy->kind].words) return NOT_UNDERSTOOD;

  uint64_t *end = description->log + description->length;
  struct entry *entry = (struct entry *)end;
  *entry = (struct entry){setting->attribute, setting->type, setting->count, words};
  memcpy(end + 1, setting->values, bytes);
  description->length += 1 + words;
  description->hash = hash_mix(description->hash, end[0]);
  for (int i = 0; i < entry->words; i++) {
    struct description *held = parts(entry) ? part(entry, i) : NULL;
    description->hash = hash_mix(description->hash, held ? held->hash : values_of(entry)[i]);
    if (!held) continue;
    description_retain(held);
    add_operations(&description->operations, held->operations);
  }
  if (sets_one(setting, CONVOLUTION_DIMENSIONS, TYPE_INT64))
    description->operations.spatial_dimensions = values_of(entry)[0];
  return OK;
}

static int replay(struct description *description, bool finalized, void **real) {
  struct setting settings[MOST_WORDS / 2];
  size_t count = 0;
  EACH_ENTRY (entry, description)
    settings[count++] = (struct setting){entry->attribute, entry->type, entry->count, values_of(entry)};
  int status = proxy_replay(&description->proxy, settings, count, real);
  if (status != OK || !finalized) return status;
  status = cudnn.finalize(*real);
  if (status != OK) {
    cudnn.destroy(*real);
    description->proxy.real = NULL;
  }
  return status;
}

/* The second dimension of the tensor that is an operation's `attribute`, or 0. */
static uint64_t channels_of(const struct description *operation, int attribute) {
  const struct description *tensor = NULL;
  EACH_ENTRY (entry, operation)
    if (entry->attribute == attribute && parts(entry)) tensor = part(entry, 0);
  if (!tensor) return 0;
  EACH_ENTRY (entry, tensor)
    if (entry->attribute == TENSOR_DIMENSIONS && entry->words > 1) return values_of(entry)[1];
  return 0;
}

static void count_own_operation(struct description *description) {
  struct operations *operations = &description->operations;
  int kind = description->proxy.kind;
  if (kind == FORWARD_OPERATION || kind == BACKWARD_OPERATION) operations->convolutions++;
  if (kind == POINTWISE_OPERATION) operations->fused = true;
  if (kind != BACKWARD_OPERATION) return;
  operations->transposed = true;
  operations->transposed_depthwise =
      channels_of(description, BACKWARD_WEIGHTS) == 1 && channels_of(description, BACKWARD_OUTPUT) > 1;
}

static int finalize(struct proxy *proxy) {
  struct description *description = (struct description *)proxy;
  if (!is_recording(description) || !description->length) return NOT_UNDERSTOOD;
  if (!hash_was_accepted(description->hash)) {
    void *real;
    int status = replay(description, true, &real);
    if (status != OK) return status;
    hash_accept(description->hash);
  }
  description->complete = true;
  count_own_operation(description);
  return OK;
}

static int reveal(struct proxy *proxy, void **real) {
  struct description *description = (struct description *)proxy;
  return replay(description, description->complete, real);
}

static void release_parts(struct proxy *proxy) {
  EACH_ENTRY (entry, (struct description *)proxy)
    for (int i = 0; i < parts(entry); i++) description_release(part(entry, i));
}

static const struct role description_role = {
    .set = record, .finalize = finalize, .reveal = reveal, .release = release_parts};

bool description_covers(int kind) { return kind >= 0 && kind <= TENSOR && understood[kind].last; }

int description_create(int kind, void **descriptor) {
  size_t bytes = sizeof(struct description) + understood[kind].words * sizeof(uint64_t);
  return proxy_create(&description_role, bytes, kind, descriptor);
}

struct description *description_of_graph(const void *descriptor) {
  struct description *description = description_of(descriptor);
  return description && description->complete && description->proxy.kind == GRAPH ? description : NULL;
}

void *description_handle(const void *descriptor) {
  const struct description *description = description_of(descriptor);
  return description ? description->handle : NULL;
}

void *description_descriptor(struct description *description) {
  return proxy_descriptor(&description->proxy);
}

void description_retain(struct description *description) { proxy_retain(&description->proxy); }

void description_release(struct description *description) { proxy_release(&description->proxy); }

uint64_t description_hash(const struct description *description) { return description->hash; }

bool description_equal(const struct description *one, const struct description *other) {
  if (one->proxy.kind != other->proxy.kind || one->length != other->length) return false;
  EACH_ENTRY (entry, one) {
    const struct entry *counterpart = (const void *)(other->log + ((const uint64_t *)entry - one->log));
    if (memcmp(entry, counterpart, sizeof *entry)) return false;
    if (!parts(entry) && memcmp(values_of(entry), values_of(counterpart), entry->words * 8u)) return false;
    for (int i = 0; i < parts(entry); i++)
      if (!description_equal(part(entry, i), part(counterpart, i))) return false;
  }
  return true;
}

uint64_t description_layer_hash(const struct description *description) {
  uint64_t hash = 0;
  EACH_ENTRY (entry, description) {
    int attribute = entry->attribute;
    if (attribute == GRAPH_HANDLE || attribute == TENSOR_DIMENSIONS || attribute == TENSOR_STRIDES) continue;
    bool is_weights = attribute == FORWARD_WEIGHTS || attribute == BACKWARD_WEIGHTS;
    for (int i = 0; i < entry->words; i++) {
      uint64_t word = values_of(entry)[i];
      if (parts(entry)) word = is_weights ? part(entry, i)->hash : description_layer_hash(part(entry, i));
      hash = hash_mix(hash + attribute, word);
    }
  }
  return hash;
}

/* LEB128, in which most of a description's numbers take one byte. Bytes that do not fit are only counted. */
static void append(struct serialized *serialized, uint64_t number) {
  do {
    uint8_t byte = number & 0x7f;
    number >>= 7;
    if (serialized->length < sizeof serialized->bytes)
      serialized->bytes[serialized->length] = number ? byte | 0x80 : byte;
    serialized->length++;
  } while (number);
}

static void append_description(struct serialized *serialized, const struct description *description) {
  append(serialized, description->proxy.kind);
  append(serialized, description->length);
  EACH_ENTRY (entry, description) {
    append(serialized, entry->attribute);
    append(serialized, entry->type);
    append(serialized, entry->count);
    if (entry->attribute == GRAPH_HANDLE && entry->type == TYPE_HANDLE) continue;
    for (int i = 0; i < entry->words; i++) {
      if (parts(entry)) {
        append_description(serialized, part(entry, i));
      } else {
        append(serialized, values_of(entry)[i]);
      }
    }
  }
}

bool description_serialize(const struct description *graph, struct serialized *serialized) {
  serialized->length = 0;
  append_description(serialized, graph);
  return serialized->length <= sizeof serialized->bytes;
}

struct operations description_operations(const struct description *graph) { return graph->operations; }
