/* The names that a repaired provider imports. Define PREFIX, which is this library's alone. */
#ifndef ORTPATCH_NAMES_H
#define ORTPATCH_NAMES_H

#define JOIN(prefix, name) prefix##name
#define WITH(prefix, name) JOIN(prefix, name)
#define REPLACING(name) WITH(PREFIX, name)

#endif
