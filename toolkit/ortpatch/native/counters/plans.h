/* Counts the plans of ORT's CUDA provider, and of a repair's library, by changing what those two have imported.
 * cuDNN's own calls, and those of its other users in the process, stay as they are. */
#include <stdlib.h>

enum { MOST_PROVIDERS = 8 };
static const char CREATE[] = "cudnnBackendCreateDescriptor";
static int (*real_create)(int, void **), (*real_set_device)(int), (*real_launch)(void *, void *, void *, void *);
static void count_plan(int is_attention, uint64_t attention_queries);

static int counting_create(int type, void **descriptor) {
  int status = real_create(type, descriptor);
  uint64_t attention_queries = status == 0 ? note_descriptor(type) : 0;
  if (status == 0 && type == PLAN_DESCRIPTOR) count_plan(graph.is_attention, attention_queries);
  return status;
}

static int noting_set_device(int device) {
  note_other_work();
  return real_set_device(device);
}

static int noting_launch(void *grid, void *block, void *shared_bytes, void *stream) {
  note_other_work();
  return real_launch(grid, block, shared_bytes, stream);
}

/* A hook serves only the first library that it is found in. */
static void *hooked(void *found, void *real, void *hook) {
  static const void *const none;
  if (found && !memcmp(real, &none, sizeof none)) memcpy(real, &found, sizeof found);
  return found && !memcmp(real, &found, sizeof found) ? hook : found;
}

/* Other names go on by a tail call, so the loader still sees the provider as the caller. */
static void *counting_dlsym(void *library, const char *name) {
  if (strcmp(name, CREATE)) return dlsym(library, name);
  return hooked(dlsym(library, name), &real_create, (void *)counting_create);
}

struct providers {
  int count;
  const char *paths[MOST_PROVIDERS];
};

static int find_providers(struct dl_phdr_info *object, size_t size, void *data) {
  struct providers *found = data;
  const char *name = strrchr(object->dlpi_name, '/');
  (void)size;
  if (name && strstr(name, "onnxruntime_providers_cuda") && found->count < MOST_PROVIDERS)
    found->paths[found->count++] = object->dlpi_name;
  return 0;
}

static void *table(const struct link_map *map, int tag) {
  for (const ElfW(Dyn) *entry = map->l_ld; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == tag) return (void *)entry->d_un.d_ptr;
  return NULL;
}

/* glibc turns these offsets into addresses only where it may write to the dynamic section. */
static void *located(const struct link_map *map, int tag) {
  uintptr_t value = (uintptr_t)table(map, tag);
  return (void *)(value && value < map->l_addr ? value + map->l_addr : value);
}

/* NULL if another library of the process has that name too. It may be a preload of the user's, which must stay. */
static void *imported(void *library, const char *name) {
  void *global = dlsym(RTLD_DEFAULT, name), *own = dlsym(library, name);
  return global && global != own ? NULL : own;
}

static void *replacement_for(void *library, const char *name) {
  if (!strcmp(name, "dlsym")) return (void *)counting_dlsym;
  if (!strcmp(name, CREATE)) return hooked(dlsym(library, name), &real_create, (void *)counting_create);
  if (!strcmp(name, "cudaSetDevice"))
    return hooked(imported(library, name), &real_set_device, (void *)noting_set_device);
  if (!strcmp(name, "__cudaPopCallConfiguration"))
    return hooked(imported(library, name), &real_launch, (void *)noting_launch);
  return NULL;
}

static void rebind(void *library, const struct link_map *map, int tag, int size_tag) {
  const ElfW(Rela) *entries = located(map, tag);
  const ElfW(Sym) *symbols = located(map, DT_SYMTAB);
  const char *names = located(map, DT_STRTAB);
  uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
  for (size_t i = 0; entries && i < (size_t)table(map, size_tag) / sizeof *entries; i++) {
    const char *name = names + symbols[ELF64_R_SYM(entries[i].r_info)].st_name;
    void *replacement = replacement_for(library, name);
    uintptr_t slot = map->l_addr + entries[i].r_offset;
    if (replacement && !mprotect((void *)(slot & ~(page_size - 1)), page_size, PROT_READ | PROT_WRITE))
      *(void **)slot = replacement;
  }
}

/* Returns the provider's path, if it is loaded. */
static const char *count_plans(void) {
  struct providers found = {0};
  dl_iterate_phdr(find_providers, &found);
  for (int i = 0; i < found.count; i++) {
    struct link_map *map;
    void *library = dlopen(found.paths[i], RTLD_LAZY | RTLD_NOLOAD);
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map)) return NULL;
    rebind(library, map, DT_RELA, DT_RELASZ);
    rebind(library, map, DT_JMPREL, DT_PLTRELSZ);
    dlclose(library);
  }
  return found.paths[0];
}
