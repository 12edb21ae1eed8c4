#include "shipped/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_on;

/* Before the library's other constructors, which may log. */
__attribute__((constructor(101))) static void read_setting(void) {
  const char *text = getenv("ORTPATCH_LOG");
  is_on = text && *text && strcmp(text, "0");
}

bool log_is_on(void) { return is_on; }

void log_line(const char *format, ...) {
  if (!is_on) return;
  char line[256];
  va_list values;
  va_start(values, format);
  vsnprintf(line, sizeof line, format, values);
  va_end(values);
  fprintf(stderr, "ortpatch " VERSION ": %s\n", line);
}
