#include "shipped/choice_cache.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "shipped/hashes.h"
#include "shipped/settings.h"

enum { CHOICE_BUCKETS = 1 << 15, MALLOC_OVERHEAD = 24 };

/* A key, without its graph's bytes. */
struct label {
  uint64_t hash;
  int device, mode;
  enum filter filter;
  bool asks_workspace, names_handle;
};

struct record {
  LIST_ENTRY(record) in_bucket;
  TAILQ_ENTRY(record) by_age;
  struct label label;
  struct choice choice;
  size_t graph_bytes;
  uint8_t graph[];
};

/* Only memory is read and written under the lock, so no thread waits for another's cuDNN. */
static struct {
  pthread_mutex_t lock;
  size_t bytes; /* Of the records. */
  TAILQ_HEAD(, record) oldest_first;
} records = {PTHREAD_MUTEX_INITIALIZER, 0, TAILQ_HEAD_INITIALIZER(records.oldest_first)};
static LIST_HEAD(, record) record_buckets[CHOICE_BUCKETS];

static bool spell_out(struct choice_key key, struct label *label, struct serialized *graph) {
  if (!settings_choice_bytes() || !description_serialize(key.request->graph, graph)) return false;
  *label = (struct label){.hash = hash_bytes(graph->bytes, graph->length),
                          .device = key.request->device,
                          .mode = key.request->mode,
                          .filter = key.filter,
                          .asks_workspace = key.recipe.asks_workspace,
                          .names_handle = key.recipe.handle != NULL};
  return true;
}

static bool is_for_request(const struct record *record, struct label label, const struct serialized *graph) {
  return record->label.hash == label.hash && record->label.device == label.device &&
         record->label.mode == label.mode && record->graph_bytes == graph->length &&
         !memcmp(record->graph, graph->bytes, graph->length);
}

static bool was_searched_alike(struct label one, struct label other) {
  return one.filter == other.filter && one.asks_workspace == other.asks_workspace &&
         one.names_handle == other.names_handle;
}

/* The caller holds the lock. What is found becomes the newest. */
static struct record *find_record(struct label label, const struct serialized *graph, bool by_request_alone) {
  struct record *record;
  LIST_FOREACH (record, &record_buckets[label.hash % CHOICE_BUCKETS], in_bucket) {
    if (!is_for_request(record, label, graph)) continue;
    if (!by_request_alone && !was_searched_alike(record->label, label)) continue;
    TAILQ_REMOVE(&records.oldest_first, record, by_age);
    TAILQ_INSERT_TAIL(&records.oldest_first, record, by_age);
    break;
  }
  return record;
}

static size_t cost_of(const struct record *record) {
  return MALLOC_OVERHEAD + sizeof *record + record->graph_bytes;
}

/* The caller holds the lock. */
static void forget(struct record *record) {
  TAILQ_REMOVE(&records.oldest_first, record, by_age);
  LIST_REMOVE(record, in_bucket);
  records.bytes -= cost_of(record);
  free(record);
}

static bool copy_choice(struct choice_key key, bool by_request_alone, struct choice *choice) {
  struct label label;
  struct serialized graph;
  if (!spell_out(key, &label, &graph)) return false;
  pthread_mutex_lock(&records.lock);
  const struct record *record = find_record(label, &graph, by_request_alone);
  if (record) *choice = record->choice;
  pthread_mutex_unlock(&records.lock);
  return record;
}

bool choice_cache_find(struct choice_key key, struct choice *choice) {
  return copy_choice(key, false, choice);
}

bool choice_cache_find_any(struct request *request, struct choice *choice) {
  return copy_choice((struct choice_key){.request = request}, true, choice);
}

void choice_cache_add(struct choice_key key, const struct choice *choice, struct counts *counts) {
  struct label label;
  struct serialized graph;
  if (!spell_out(key, &label, &graph)) return;
  struct record *record = malloc(sizeof *record + graph.length);
  if (!record) return;
  *record = (struct record){.label = label, .choice = *choice, .graph_bytes = graph.length};
  memcpy(record->graph, graph.bytes, graph.length);

  pthread_mutex_lock(&records.lock);
  struct record *earlier = find_record(label, &graph, false);
  if (earlier) {
    forget(earlier);
  } else {
    counts_add(counts, CHOICE_REMEMBERED);
  }
  LIST_INSERT_HEAD(&record_buckets[label.hash % CHOICE_BUCKETS], record, in_bucket);
  TAILQ_INSERT_TAIL(&records.oldest_first, record, by_age);
  records.bytes += cost_of(record);
  while (records.bytes && sizeof record_buckets + records.bytes > settings_choice_bytes()) {
    forget(TAILQ_FIRST(&records.oldest_first));
    counts_add(counts, CHOICE_FORGOTTEN);
  }
  pthread_mutex_unlock(&records.lock);
}
