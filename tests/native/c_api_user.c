/* Runs a model of one float input, x[1, 80, t], on ten lengths through ORT's C API. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef void *(*function)();
static function *api;

#define CALL(position, ...) check(api[position](__VA_ARGS__))

static void check(void *status) {
  if (status) fprintf(stderr, "%s\n", (char *)api[2](status)), exit(1);
}

int main(int count, char **arguments) {
  static float data[80 * 200];
  const char *input = "x", *output = arguments[3];
  void *environment, *options, *cuda, *session, *memory;
  function get_base = dlsym(dlopen(arguments[1], RTLD_NOW), "OrtGetApiBase");
  api = ((function *)get_base())[0](11);
  CALL(3, 3, "test", &environment);
  CALL(10, &options);
  CALL(205, &cuda);
  CALL(204, options, cuda);
  CALL(7, environment, arguments[2], options, &session);
  CALL(69, 0, 0, &memory);
  for (int64_t length = 100; length < 110; length++) {
    int64_t shape[] = {1, 80, length};
    void *x, *y = NULL;
    CALL(49, memory, data, sizeof data, shape, (size_t)3, 1, &x);
    CALL(9, session, NULL, &input, &x, (size_t)1, &output, (size_t)1, &y);
  }
  return 0;
}
