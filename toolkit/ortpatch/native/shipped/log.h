/* What a repaired process says on standard error under ORTPATCH_LOG=1. Define VERSION as ortpatch's. */
#ifndef ORTPATCH_LOG_H
#define ORTPATCH_LOG_H

#include <stdbool.h>

bool log_is_on(void);

/* Writes one line, if the log is on. */
__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);

#endif
