"""A provider that plans in the frontend's order, on a CUDA and a cuDNN whose calls take a known time."""

from fakes.toy_ort import library, versioned
from ortpatch.host import cuda
from ortpatch.ort import repair_files

# In seconds. The planning ones are powers of two, so that a sum shows which of them it has.
QUERY, FRONTEND, HEURISTIC, PLAN, DESTROY = 1, 2, 4, 8, 16
GRAPH = QUERY + FRONTEND + HEURISTIC + PLAN
OTHER = 100  # Whatever is not planning.
CONVOLUTION, ATTENTION = 10, 41
# Where a graph fails. With NO_CONFIG, no call to cuDNN fails.
IN_DESCRIPTION, NO_CONFIG, IN_PLAN = 1, 2, 3

# It is preloaded. Time passes by putting the clock forward, unless SLEEP_US gives a real length for a second.
_CLOCK = """
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
static long skipped, reads;
int clock_gettime(clockid_t clock, struct timespec *now) {
  int status = syscall(SYS_clock_gettime, clock, now);
  now->tv_sec += skipped, reads++;
  return status;
}
void spend(int seconds) {
  if (getenv("SLEEP_US")) usleep(seconds * atoi(getenv("SLEEP_US")));
  else skipped += seconds;
}
long clock_reads(void) { return reads; }
"""
_RUNTIME = f"""
void spend(int);
int cudaGetDeviceProperties(void *out, int device) {{ return spend({QUERY}), 0; }}
int cudaSetDevice(int device) {{ return 0; }}
int __cudaPopCallConfiguration(void) {{ return 0; }}
"""
_CUDNN = f"""
#include <stdlib.h>
void spend(int);
int cudnnBackendCreateDescriptor(int type, int **out) {{ return *out = calloc(2, 4), **out = type, 0; }}
int cudnnBackendFinalize(int *d) {{
  spend(*d == 4 ? {HEURISTIC} : *d == 5 ? {PLAN} : *d == 16 ? {OTHER} : 0);
  return d[1] ? 3000 : 0;
}}
int cudnnBackendDestroyDescriptor(int *d) {{
  spend(*d == 5 && !d[1] ? {DESTROY} : *d == 16 ? {OTHER} : 0);
  return free(d), 0;
}}
int cudnnBackendExecute(void) {{ return spend({OTHER}), 0; }}
"""
_PROVIDER = f"""
#include <dlfcn.h>
#include <stddef.h>
void spend(int);
int cudaGetDeviceProperties(void *, int), cudaSetDevice(int), __cudaPopCallConfiguration(void);
#if BY_DLSYM
#define CUDNN(name) ((int (*)())dlsym(dlopen("{cuda.CUDNN}", RTLD_LAZY), "cudnnBackend" #name))
#else
#define CUDNN(name) cudnnBackend##name
#endif
static int *create(int type) {{
  int *d;
  return CUDNN(CreateDescriptor)(type, &d), d;
}}
static int finalize(int *d, int fails) {{ return d[1] = fails, CUDNN(Finalize)(d); }}
static void read_knobs(void) {{ for (int i = 0; i < 1000; i++) CUDNN(DestroyDescriptor)(create(7)); }}
static __thread int *current, *replaced;

void query(void) {{ cudaGetDeviceProperties(NULL, 0); }}
void start_run(void) {{ cudaSetDevice(0); }}
void launch(void) {{ __cudaPopCallConfiguration(); }}
void idle(void) {{ spend({OTHER}); }}
void destroy(void) {{ CUDNN(DestroyDescriptor)(current); }}
void evict(void) {{ CUDNN(DestroyDescriptor)(replaced); }}
void plan(int operation, int failure) {{
  query();
  if (finalize(create(17), failure == {IN_DESCRIPTION})) return;
  spend({FRONTEND});
  finalize(create(operation), 0), finalize(create(15), 0);
  int *heuristic = create(4);
  finalize(heuristic, 0), CUDNN(DestroyDescriptor)(heuristic), read_knobs();
  if (failure == {NO_CONFIG}) return;
  int *made = create(5);
  if (finalize(made, failure == {IN_PLAN})) return (void)CUDNN(DestroyDescriptor)(made);
  read_knobs();
  replaced = current, current = made;
}}
void execute(void) {{
  spend({OTHER}); /* ORT allocates the workspace. */
  int *pack = create(16);
  finalize(pack, 0), CUDNN(Execute)(), CUDNN(DestroyDescriptor)(pack);
}}
"""


def clock(folder):
    return library(folder / "libclock.so", _CLOCK)


def provider(folder, by_dlsym=False, repair=None):
    """With `repair`, the calls to cuDNN come from a helper, from which the provider imports a function."""
    links = [
        versioned(folder / cuda.runtime_soname(13), _RUNTIME),
        versioned(folder / cuda.CUDNN, _CUDNN),
        f"-Wl,-rpath,{folder}",
    ]
    file, source = folder / "libonnxruntime_providers_cuda.so", _PROVIDER
    if repair:
        name = f"{repair_files.prefix(repair, '0' * repair_files.ID_LENGTH)}cudnnCreate"
        helper = f"{source}int {name}(void) {{ return 0; }}"
        links.append(library(folder / repair_files.HELPER, helper, f"-DBY_DLSYM={by_dlsym:d}", *links))
        source = f"int {name}(void); int open_handle(void) {{ return {name}(); }}"
    return library(file, source, f"-DBY_DLSYM={by_dlsym:d}", *links)
