/* Counts and times the plans of ORT's CUDA provider, and of a repair's library, by changing what those two have
 * imported. cuDNN's own calls, and those of its other users in the process, stay as they are. */
#include <stdlib.h>

enum { MOST_PROVIDERS = 8 };
static const char CREATE[] = "cudnnBackendCreateDescriptor";
static const char FINALIZE[] = "cudnnBackendFinalize", DESTROY[] = "cudnnBackendDestroyDescriptor";
static const char REPAIRED[] = "ortpatch_"; /* The start of what a provider imports from a repair's library. */
static int (*real_finalize)(void *), (*real_destroy)(void *);
static int (*real_create)(int, void **), (*real_set_device)(int), (*real_launch)(void *, void *, void *, void *);
static void count_plan(int is_attention, uint64_t attention_queries);
static void note_repair(const char *import);

static int counting_create(int type, void **descriptor) {
  before_create(type);
  int status = real_create(type, descriptor);
  if (status == 0) after_create(type, *descriptor);
  uint64_t attention_queries = status == 0 ? note_descriptor(type) : 0;
  if (status == 0 && type == PLAN_DESCRIPTOR) count_plan(graph.is_attention, attention_queries);
  return status;
}

static int timing_finalize(void *descriptor) { return timed_finalize(real_finalize, descriptor); }

static int timing_destroy(void *descriptor) { return timed_destroy(real_destroy, descriptor); }

static int noting_set_device(int device) {
  note_other_work();
  leave_planning();
  return real_set_device(device);
}

static int noting_launch(void *grid, void *block, void *shared_bytes, void *stream) {
  note_other_work();
  leave_planning();
  return real_launch(grid, block, shared_bytes, stream);
}

/* Returns `hook`, and keeps `function` in `*real` for it to call. A hook has room for one real function, so the same
 * name from a second library is returned unhooked. */
static void *hooked(void *function, void *real, void *hook) {
  static const void *const none;
  if (function && !memcmp(real, &none, sizeof none)) memcpy(real, &function, sizeof function);
  return function && !memcmp(real, &function, sizeof function) ? hook : function;
}

/* dlsym looks at its return address to resolve RTLD_NEXT and RTLD_DEFAULT. Other names go on by a tail call, so that it
 * still sees the provider as the caller. */
static void *counting_dlsym(void *library, const char *name) {
  if (!strcmp(name, CREATE)) return hooked(dlsym(library, name), &real_create, (void *)counting_create);
  if (!strcmp(name, FINALIZE)) return hooked(dlsym(library, name), &real_finalize, (void *)timing_finalize);
  if (!strcmp(name, DESTROY)) return hooked(dlsym(library, name), &real_destroy, (void *)timing_destroy);
  return dlsym(library, name);
}

struct providers {
  int count;
  const char *paths[MOST_PROVIDERS];
};

static int find_providers(struct dl_phdr_info *object, size_t size, void *data) {
  struct providers *loaded = data;
  const char *name = strrchr(object->dlpi_name, '/');
  (void)size;
  if (name && strstr(name, "onnxruntime_providers_cuda") && loaded->count < MOST_PROVIDERS)
    loaded->paths[loaded->count++] = object->dlpi_name;
  return 0;
}

static void *table(const struct link_map *map, int tag) {
  for (const ElfW(Dyn) *entry = map->l_ld; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == tag) return (void *)entry->d_un.d_ptr;
  return NULL;
}

/* The address of a table. glibc turns the dynamic section's offsets into addresses only where that section is writable,
 * so the value may be either. */
static void *located(const struct link_map *map, int tag) {
  uintptr_t value = (uintptr_t)table(map, tag);
  return (void *)(value && value < map->l_addr ? value + map->l_addr : value);
}

/* The function that `library` gets from its dependencies, or NULL if a global library defines that name too. That may
 * be a preload of the user's, which a hook would bypass. */
static void *imported(void *library, const char *name) {
  void *global = dlsym(RTLD_DEFAULT, name), *local = dlsym(library, name);
  return global && global != local ? NULL : local;
}

static void *replacement_for(void *library, const char *name) {
  if (!strcmp(name, "dlsym")) return (void *)counting_dlsym;
  if (!strcmp(name, CREATE)) return hooked(dlsym(library, name), &real_create, (void *)counting_create);
  if (!strcmp(name, FINALIZE)) return hooked(imported(library, name), &real_finalize, (void *)timing_finalize);
  if (!strcmp(name, DESTROY)) return hooked(imported(library, name), &real_destroy, (void *)timing_destroy);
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
    if (!strncmp(name, REPAIRED, sizeof REPAIRED - 1)) note_repair(name);
    void *replacement = replacement_for(library, name);
    uintptr_t slot = map->l_addr + entries[i].r_offset;
    if (replacement && !mprotect((void *)(slot & ~(page_size - 1)), page_size, PROT_READ | PROT_WRITE))
      *(void **)slot = replacement;
  }
}

/* Returns the provider's path, if it is loaded. */
static const char *count_plans(void) {
  struct providers loaded = {0};
  dl_iterate_phdr(find_providers, &loaded);
  for (int i = 0; i < loaded.count; i++) {
    struct link_map *map;
    void *library = dlopen(loaded.paths[i], RTLD_LAZY | RTLD_NOLOAD);
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map)) return NULL;
    rebind(library, map, DT_RELA, DT_RELASZ);
    rebind(library, map, DT_JMPREL, DT_PLTRELSZ);
    dlclose(library);
  }
  return loaded.paths[0];
}
