/* Large page-aligned stretches of memory: the arena and the buffer pool. Committed as touched. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

#define REGION_HUGE_PAGE_BYTES (2 * MIB) /* every region starts at a multiple of this */

struct region {
    uint8_t *base; /* NULL if there is none */
    size_t size;
    int fd; /* a memfd whose size is sealed, or -1 if the region is private */
};

/* Another process can map a `shareable` region through its descriptor. */
int region_create(struct region *region, const char *name, size_t size, bool shareable,
                  struct error *err);

/* Maps another process's region read-only. Takes `fd` over, on failure too. */
int region_attach(struct region *region, int fd, struct error *err);

/* Makes an attached region writable from `offset`, which starts a page, to its end. */
int region_allow_writes(const struct region *region, size_t offset, struct error *err);

/* Does nothing to a zeroed region. */
void region_destroy(struct region *region);

/*
 * Commits part of it from the start of a huge page, in huge pages if it can, and changes no byte:
 * others may be using it. Advice only, and before Linux 5.14 it does nothing.
 */
void region_commit(const struct region *region, size_t offset, size_t size);

bool region_contains(const struct region *region, const void *data, size_t size);

/* The memory that this process may use: the machine's, or its control group's limit if lower. */
uint64_t memory_allowed_bytes(void);
