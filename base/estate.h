/*
 * What a serving process leaves to its heir: open descriptors and short texts, by name. A mount's
 * supervisor holds copies, so they outlive a crash. A worker carries them through its own exec.
 * Either way the heir starts only when no thread of its predecessor runs any more.
 *
 * A mount never stops cleanly for an heir, so whatever it leaves must be sound at every instant.
 * The heir may be a later release: what a descriptor holds needs a version of its own.
 *
 * Any thread. NULL is an estate that is empty and keeps nothing.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define ESTATE_NAME_MAX 23 /* of a-z and '-' */
#define ESTATE_ITEMS_MAX 32

#define ESTATE_ARENA "arena" /* which a supervisor gives up when memory runs out */

struct estate;

/* How many processes have served before this one. */
uint64_t estate_generation(const struct estate *estate);

static inline bool estate_is_inherited(const struct estate *estate)
{
    return estate_generation(estate) > 0;
}

/* Whether this process, a worker, is stopping for an heir. */
bool estate_is_passing(const struct estate *estate);

/* A new descriptor for the same open file, and so with its flock(); or -ENOENT. */
int estate_get(struct estate *estate, const char *name);

/* Keeps a copy of `fd`, in place of any of that name. Once this returns, an heir gets it. */
int estate_put(struct estate *estate, const char *name, int fd, struct error *err);

void estate_remove(struct estate *estate, const char *name);

/* Likewise for bytes. The caller frees `out`, which has a NUL after its `size` bytes. */
int estate_put_bytes(struct estate *estate, const char *name, const void *bytes, size_t size,
                     struct error *err);
int estate_get_bytes(struct estate *estate, const char *name, char **out, size_t *size,
                     struct error *err);

/* An empty one, of generation 0, that only this process holds. NULL if out of memory. */
struct estate *estate_create(void);
void estate_free(struct estate *estate);

/* This process is to be followed by an heir. */
void estate_begin_passing(struct estate *estate);

/* Makes it what the heir would get: of the next generation, and not passing. */
void estate_advance(struct estate *estate);

/* Has `copy` told of each change, before it counts. `fd` is -1 for a removal. */
typedef int estate_copier(void *arg, const char *name, int fd, struct error *err);
void estate_set_copier(struct estate *estate, estate_copier *copy, void *arg);

/* Closes all descriptors but its own, the standard ones and `spared`. With no other thread. */
void estate_close_others(const struct estate *estate, int spared);

/* Lets the descriptors through an exec, and names them in the environment. With no other thread. */
int estate_export(struct estate *estate, struct error *err);

/* The number by which estate_export() passes it on, or -ENOENT. It stays the estate's. */
int estate_exported(struct estate *estate, const char *name);

/* Takes over what estate_export() left, or else is estate_create(). With no other thread. */
int estate_import(struct estate **out, struct error *err);
