/* Redirects a function by editing its entry in the loaded library's symbol table. Whoever binds it
 * afterwards, by import or by dlsym, gets the replacement, and no loader function is hooked. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define ADD(counter, amount) __atomic_fetch_add(&(counter), (amount), __ATOMIC_RELAXED)

static uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

struct protection {
  uintptr_t address;
  int flags;
};

static int find_protection(struct dl_phdr_info *object, size_t size, void *data) {
  struct protection *wanted = data;
  (void)size;
  for (int i = 0; i < object->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    if (segment->p_type == PT_LOAD && wanted->address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
      wanted->flags =
          PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
      return 1;
    }
  }
  return 0;
}

/* Returns whether the entry was changed. */
static int redirect(void *function, const char *name, void *replacement) {
  Dl_info info;
  ElfW(Sym) *symbol = NULL;
  if (!dladdr1(function, &info, (void **)&symbol, RTLD_DL_SYMENT) || !symbol || strcmp(info.dli_sname, name))
    return 0;
  struct protection original = {(uintptr_t)&symbol->st_value, 0};
  size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
  void *page = (void *)(original.address & ~(page_size - 1));
  if (!dl_iterate_phdr(find_protection, &original) || mprotect(page, page_size, original.flags | PROT_WRITE))
    return 0;
  symbol->st_value += (uintptr_t)replacement - (uintptr_t)function;
  mprotect(page, page_size, original.flags);
  return 1;
}
