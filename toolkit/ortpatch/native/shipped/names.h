/* The names that a repaired provider imports. Define PREFIX, which holds the library's id, so that two
 * repaired ORTs in one process each call their own library. */
#ifndef ORTPATCH_NAMES_H
#define ORTPATCH_NAMES_H

#define JOIN(prefix, name) prefix##name
#define WITH(prefix, name) JOIN(prefix, name)
#define REPLACING(name) WITH(PREFIX, name)

#endif
