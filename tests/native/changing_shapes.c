/* Runs a model of one float input through ORT's C API, on the CUDA provider and at a new shape each time.
 * It needs no header of ORT's: cc -O2 -std=gnu11 changing_shapes.c -o changing_shapes -ldl */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const char USAGE[] =
    "usage: changing_shapes LIBONNXRUNTIME MODEL RUNS SIZE...\n"
    "A SIZE is a number, or FIRST:LAST:STEP. For example: 1 3 320:960:32 320:960:32\n";

/* Positions in OrtApi, which only ever grows at its end. */
enum {
  GET_ERROR_MESSAGE = 2, CREATE_ENV = 3, CREATE_SESSION = 7, RUN = 9, CREATE_SESSION_OPTIONS = 10,
  SET_INTRA_OP_THREADS = 24, GET_INPUT_NAME = 36, GET_OUTPUT_NAME = 37, CREATE_TENSOR_WITH_DATA = 49,
  CREATE_CPU_MEMORY_INFO = 69, GET_DEFAULT_ALLOCATOR = 78, RELEASE_ENV = 92, RELEASE_SESSION = 95, RELEASE_VALUE = 96,
  APPEND_CUDA = 204, CREATE_CUDA_OPTIONS = 205,
};
enum { API_VERSION = 11, LOG_ERRORS = 3, FLOAT = 1, FIRST_SIZE = 4, MOST_DIMENSIONS = 8 };
/* A prime, so that stepping by it visits every shape once, with large and small ones mixed. */
enum { STRIDE = 1000003 };

typedef void *(*function)();
static function *api;

struct range {
  long first, step, count;
};

static void fail(const char *why) { fprintf(stderr, "%s\n", why), exit(1); }

static void check(void *status) {
  if (status) fail(api[GET_ERROR_MESSAGE](status));
}
#define CALL(position, ...) check(api[position](__VA_ARGS__))

static double now_s(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static struct range parse(const char *text) {
  long first, last, step = 1;
  int fields = sscanf(text, "%ld:%ld:%ld", &first, &last, &step);
  if (fields == 1) last = first;
  if (fields < 1 || first < 1 || last < first || step < 1) fail(USAGE);
  return (struct range){first, step, (last - first) / step + 1};
}

int main(int count, char **arguments) {
  if (count <= FIRST_SIZE || count > FIRST_SIZE + MOST_DIMENSIONS) fail(USAGE);
  size_t rank = count - FIRST_SIZE, most_elements = 1;
  long runs = atol(arguments[3]), shapes = 1;
  struct range ranges[MOST_DIMENSIONS];
  for (size_t i = 0; i < rank; i++) {
    ranges[i] = parse(arguments[FIRST_SIZE + i]);
    shapes *= ranges[i].count;
    most_elements *= ranges[i].first + (ranges[i].count - 1) * ranges[i].step;
  }
  float *data = calloc(most_elements, sizeof *data);
  if (!data) fail("The largest input does not fit in memory. Give smaller sizes.");

  void *library = dlopen(arguments[1], RTLD_NOW);
  function get_base = library ? (function)dlsym(library, "OrtGetApiBase") : NULL;
  if (!get_base) fail(dlerror());
  api = ((function *)get_base())[0](API_VERSION);
  void *environment, *options, *cuda, *session, *memory, *allocator;
  char *input, *output;
  CALL(CREATE_ENV, LOG_ERRORS, "changing_shapes", &environment);
  CALL(CREATE_SESSION_OPTIONS, &options);
  CALL(SET_INTRA_OP_THREADS, options, 1);
  CALL(CREATE_CUDA_OPTIONS, &cuda);
  CALL(APPEND_CUDA, options, cuda);
  CALL(CREATE_SESSION, environment, arguments[2], options, &session);
  CALL(CREATE_CPU_MEMORY_INFO, 0, 0, &memory);
  CALL(GET_DEFAULT_ALLOCATOR, &allocator);
  CALL(GET_INPUT_NAME, session, (size_t)0, allocator, &input);
  CALL(GET_OUTPUT_NAME, session, (size_t)0, allocator, &output);

  double started = now_s();
  for (long run = 0; run < runs; run++) {
    int64_t shape[MOST_DIMENSIONS];
    long number = run * STRIDE % shapes;
    for (size_t i = 0; i < rank; i++) {
      shape[i] = ranges[i].first + number % ranges[i].count * ranges[i].step;
      number /= ranges[i].count;
    }
    void *x, *y = NULL;
    CALL(CREATE_TENSOR_WITH_DATA, memory, data, most_elements * sizeof *data, shape, rank, FLOAT, &x);
    CALL(RUN, session, NULL, &input, &x, (size_t)1, &output, (size_t)1, &y);
    api[RELEASE_VALUE](x), api[RELEASE_VALUE](y);
  }
  printf("%ld runs at %ld shapes took %.3f s\n", runs, runs < shapes ? runs : shapes, now_s() - started);
  api[RELEASE_SESSION](session);
  api[RELEASE_ENV](environment);
  return 0;
}
