#include "shipped/proxy.h"

#include <stdlib.h>
#include <string.h>

#include "shipped/backend.h"
#include "shipped/references.h"

/* cuDNN's own descriptors are aligned, so an odd address marks one of ours. */
static struct proxy *any_proxy(const void *descriptor) {
  return (uintptr_t)descriptor & 1 ? (struct proxy *)((uintptr_t)descriptor - 1) : NULL;
}

void *proxy_descriptor(struct proxy *proxy) { return (char *)proxy + 1; }

struct proxy *proxy_of(const void *descriptor, const struct role *role) {
  struct proxy *proxy = any_proxy(descriptor);
  return proxy && proxy->role == role ? proxy : NULL;
}

int proxy_create(const struct role *role, size_t bytes, int kind, void **descriptor) {
  struct proxy *proxy = malloc(bytes); /* Not calloc, which bypasses glibc's quick per-thread cache. */
  if (!proxy) return OUT_OF_MEMORY;
  *proxy = (struct proxy){.role = role, .references = 1, .kind = kind};
  memset(proxy + 1, 0, bytes - sizeof *proxy);
  *descriptor = proxy_descriptor(proxy);
  return OK;
}

void proxy_retain(struct proxy *proxy) { retain(&proxy->references); }

void proxy_release(struct proxy *proxy) {
  if (!let_go(&proxy->references)) return;
  backend_discard(proxy->real); /* First, as cuDNN may still read the descriptors that it was made from. */
  if (proxy->role->release) proxy->role->release(proxy);
  free(proxy);
}

int proxy_real(void *descriptor, void **real) {
  struct proxy *proxy = any_proxy(descriptor);
  if (proxy && !proxy->real) return proxy->role->reveal(proxy, real);
  *real = proxy ? proxy->real : descriptor;
  return OK;
}

/* A copy of `descriptors` that holds no proxy. The caller frees it. */
static int real_list(void *const *descriptors, int64_t count, void ***list) {
  *list = malloc((size_t)count * sizeof **list);
  int status = *list ? OK : OUT_OF_MEMORY;
  for (int64_t i = 0; status == OK && i < count; i++) status = proxy_real(descriptors[i], &(*list)[i]);
  return status;
}

static int set_real(void *real, const struct setting *setting) {
  bool holds_descriptors = setting->type == TYPE_DESCRIPTOR && setting->values && setting->count > 0;
  void **list = NULL;
  int status = holds_descriptors ? real_list(setting->values, setting->count, &list) : OK;
  if (status == OK)
    status =
        cudnn.set(real, setting->attribute, setting->type, setting->count, list ? list : setting->values);
  free(list);
  return status;
}

static int get_real(void *real, const struct question *question) {
  bool holds_descriptors = question->type == TYPE_DESCRIPTOR && wants_values(question);
  void **list = NULL, **callers_values = question->values;
  int status = holds_descriptors ? real_list(callers_values, question->room, &list) : OK;
  if (status == OK)
    status = cudnn.get(real, question->attribute, question->type, question->room, question->count,
                       list ? list : callers_values);
  for (int64_t i = 0; status == OK && list && i < question->room; i++)
    if (!any_proxy(callers_values[i])) callers_values[i] = list[i];
  free(list);
  return status;
}

int proxy_replay(struct proxy *proxy, const struct setting *settings, size_t count, void **real) {
  int status = cudnn.create(proxy->kind, real);
  if (status != OK) return status;
  for (size_t i = 0; status == OK && i < count; i++) status = set_real(*real, &settings[i]);
  if (status == OK) {
    proxy->real = *real;
  } else {
    cudnn.destroy(*real);
  }
  return status;
}

int proxy_destroy(void *descriptor) {
  struct proxy *proxy = any_proxy(descriptor);
  if (!proxy) return cudnn.destroy(descriptor);
  proxy_release(proxy);
  return OK;
}

int proxy_set(void *descriptor, const struct setting *setting) {
  struct proxy *proxy = any_proxy(descriptor);
  int status = proxy && proxy->role->set ? proxy->role->set(proxy, setting) : NOT_UNDERSTOOD;
  if (status != NOT_UNDERSTOOD) return status;
  void *real;
  status = proxy_real(descriptor, &real);
  return status == OK ? set_real(real, setting) : status;
}

int proxy_finalize(void *descriptor) {
  struct proxy *proxy = any_proxy(descriptor);
  int status = proxy && proxy->role->finalize ? proxy->role->finalize(proxy) : NOT_UNDERSTOOD;
  if (status != NOT_UNDERSTOOD) return status;
  void *real;
  status = proxy_real(descriptor, &real);
  return status == OK ? cudnn.finalize(real) : status;
}

int proxy_get(void *descriptor, const struct question *question) {
  struct proxy *proxy = any_proxy(descriptor);
  int status = proxy && proxy->role->get ? proxy->role->get(proxy, question) : NOT_UNDERSTOOD;
  if (status != NOT_UNDERSTOOD) return status;
  void *real;
  status = proxy_real(descriptor, &real);
  return status == OK ? get_real(real, question) : status;
}

int answer_count(const struct question *question, int64_t count) {
  if (question->count) *question->count = count;
  return OK;
}

int answer_values(const struct question *question, const void *values, int64_t count, size_t value_bytes) {
  if (!wants_values(question)) return answer_count(question, count);
  if (count > question->room) count = question->room;
  memcpy(question->values, values, (size_t)count * value_bytes);
  return answer_count(question, count);
}
