/* What the provider holds in place of a descriptor of cuDNN's.
 *
 * Each kind of proxy is a struct that begins with `struct proxy`, and has a role. A call that the role does
 * not understand goes to a real descriptor, which is made only then. The functions that take a `descriptor`
 * take cuDNN's own too. */
#ifndef ORTPATCH_PROXY_H
#define ORTPATCH_PROXY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The arguments of cudnnBackendSetAttribute and of cudnnBackendGetAttribute. */
struct setting {
  int attribute, type;
  int64_t count;
  const void *values;
};

struct question {
  int attribute, type;
  int64_t room, *count;
  void *values;
};

struct proxy {
  const struct role *role;
  int references, kind;
  void *real; /* cuDNN's descriptor. NULL until a call has had to go to cuDNN. */
};

/* The first three return a status, or NOT_UNDERSTOOD. All but `reveal` may be NULL. */
struct role {
  int (*set)(struct proxy *proxy, const struct setting *setting);
  int (*finalize)(struct proxy *proxy);
  int (*get)(struct proxy *proxy, const struct question *question);
  int (*reveal)(struct proxy *proxy, void **real); /* Gives cuDNN's descriptor, while `real` is NULL. */
  void (*release)(struct proxy *proxy);            /* Lets go of what it holds. */
};

enum { NOT_UNDERSTOOD = -1 };

/* `bytes` is the size of the whole struct. Its other fields are zero. */
int proxy_create(const struct role *role, size_t bytes, int kind, void **descriptor);
void proxy_retain(struct proxy *proxy);
void proxy_release(struct proxy *proxy);

/* NULL unless `descriptor` is a proxy with that role. */
struct proxy *proxy_of(const void *descriptor, const struct role *role);
void *proxy_descriptor(struct proxy *proxy);

int proxy_destroy(void *descriptor);
int proxy_set(void *descriptor, const struct setting *setting);
int proxy_finalize(void *descriptor);
int proxy_get(void *descriptor, const struct question *question);
int proxy_real(void *descriptor, void **real);

/* For a role's `reveal`: makes the real descriptor, and gives it the settings that were put off. */
int proxy_replay(struct proxy *proxy, const struct setting *settings, size_t count, void **real);

static inline bool sets_one(const struct setting *setting, int attribute, int type) {
  return setting->attribute == attribute && setting->type == type && setting->count == 1 && setting->values;
}

static inline bool asks(const struct question *question, int attribute, int type) {
  return question->attribute == attribute && question->type == type;
}

/* If false, the caller asks only how many values there are. */
static inline bool wants_values(const struct question *question) {
  return question->values && question->room > 0;
}

/* Each returns OK. */
int answer_count(const struct question *question, int64_t count);
int answer_values(const struct question *question, const void *values, int64_t count, size_t value_bytes);

#endif
