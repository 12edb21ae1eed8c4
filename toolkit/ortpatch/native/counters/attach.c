/* Lets measure/worker/transcriber.py put Python functions in the place of the null device's. */
#include "counters/redirect.h"

int attach(void *function, const char *name, void *hook) { return redirect(function, name, hook); }
