/*
 * Memory for an arena that outlasts the process: a file on tmpfs or hugetlbfs, or else a memfd in
 * the estate. One process has it at a time. vault_layout.h says what lies in it.
 */
#pragma once

#include "base/estate.h"
#include "base/region.h"
#include "cache/vault_layout.h"

struct vault_config {
    const char *path; /* NULL for the estate's */
    struct estate *estate;
    uint64_t capacity;
};

struct vault {
    struct region region; /* the whole file; its `lock_byte` is this generation */
    struct vault_label *label;
    struct vault_shape shape; /* the label's, where no stray write reaches it */
    uint64_t records_ready;   /* so many have memory behind them */
};

/*
 * Takes over what an earlier process has left, if that has the same shape, and else begins empty. A
 * file has all its room from the start, but for more records. One that is not a vault, is of a
 * later format or is in use is refused untouched.
 */
int vault_open(struct vault *vault, const struct vault_config *config, struct error *err);

/* Does nothing to a zeroed one. */
void vault_close(struct vault *vault);

/* Gets memory for `count` records or more. -ENOSPC if the filesystem has none. */
int vault_prepare_records(struct vault *vault, uint64_t count);

static inline uint32_t vault_generation(const struct vault *vault)
{
    return vault->region.lock_byte;
}

/* Whether a mount still maps it that got it in generation `since`, or later but before this one. */
bool vault_is_borrowed(const struct vault *vault, uint32_t since);
