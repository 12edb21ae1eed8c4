/* Counts the plans of ORT's CUDA provider, and of a repair's library, by changing what those two have imported.
 * cuDNN's own calls, and those of its other users in the process, stay as they are. */
#include <stdlib.h>

enum { PLAN_DESCRIPTOR = 5, MOST_PROVIDERS = 8 };
static const char CREATE[] = "cudnnBackendCreateDescriptor";
static int (*real_create)(int, void **);
static void count_plan(void);

static int counting_create(int type, void **descriptor) {
  int status = real_create(type, descriptor);
  if (status == 0 && type == PLAN_DESCRIPTOR) count_plan();
  return status;
}

static void *counting(void *found) {
  if (found && !real_create) real_create = (int (*)(int, void **))found;
  return found && found == (void *)real_create ? (void *)counting_create : found;
}

/* Other names go on by a tail call, so the loader still sees the provider as the caller. */
static void *counting_dlsym(void *library, const char *name) {
  if (strcmp(name, CREATE)) return dlsym(library, name);
  return counting(dlsym(library, name));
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

static void rebind(void *library, const struct link_map *map, int tag, int size_tag) {
  const ElfW(Rela) *entries = located(map, tag);
  const ElfW(Sym) *symbols = located(map, DT_SYMTAB);
  const char *names = located(map, DT_STRTAB);
  uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
  for (size_t i = 0; entries && i < (size_t)table(map, size_tag) / sizeof *entries; i++) {
    const char *name = names + symbols[ELF64_R_SYM(entries[i].r_info)].st_name;
    void *replacement = !strcmp(name, "dlsym") ? (void *)counting_dlsym
                        : !strcmp(name, CREATE) ? counting(dlsym(library, CREATE))
                                                : NULL;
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
