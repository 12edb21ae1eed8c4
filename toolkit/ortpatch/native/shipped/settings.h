/* What the environment asks of the speed repair. Define LEVEL as the highest level that it may ask for. */
#ifndef ORTPATCH_SETTINGS_H
#define ORTPATCH_SETTINGS_H

#include <stddef.h>

enum level { OFF, FAST, FASTEST };

/* These two are as they were when the library loaded. */
enum level settings_level(void);
size_t settings_choice_bytes(void); /* The most that remembered choices may take. */

/* How many plans a new handle keeps. */
size_t settings_capacity(void);

#endif
