/*
 * A worker's pins on disk, in LMDB: a row for each block, in order of path. A commit survives a
 * crash of the machine. The file is made by the first pin.
 *
 * Reading is for any thread, and sees what is committed. Changes lie between ledger_begin() and
 * ledger_end(), on one thread, and others who would begin wait meanwhile.
 */
#pragma once

#include "cache/block_id.h"
#include "transport/orders.h"

#define LEDGER_FORMAT 1
#define LEDGER_KEY_MAX 511

struct ledger;

struct ledger_config {
    const char *folder;
    /* A block's row has gone for good. On the thread that removed it. */
    void (*released)(void *owner, const struct block_id *block);
    void *owner;
    bool must_open; /* a damaged file is set aside, since a live mount would end with a refusal */
};

/* Zeroed, it is before the first row. */
struct ledger_cursor {
    size_t key_size;
    uint8_t key[LEDGER_KEY_MAX];
};

/* -EPROTO if a later release has written the folder's pins. It changes nothing. */
int ledger_check_format(const char *folder, struct error *err);

/* Reads the whole file, and fails if it is damaged, unless it must open. */
int ledger_open(const struct ledger_config *config, struct ledger **out, struct error *err);

/* NULL is allowed. */
void ledger_close(struct ledger *ledger);

/* The sum of the blocks' sizes, and that of their costs. */
uint64_t ledger_bytes(const struct ledger *ledger);
uint64_t ledger_cost(const struct ledger *ledger);

/* Rows that are added or named from now on have a higher one. */
uint64_t ledger_stamp(const struct ledger *ledger);

struct block_id ledger_id_of(const struct range *block);

/* 1 if the block has a row, and 0 if not. */
int ledger_has(struct ledger *ledger, const struct file_ref *file, const struct block_id *block,
               struct error *err);

/* Returns 1 with the next row's block, whose strings lie in `room`, or 0 after the last. */
int ledger_next(struct ledger *ledger, struct ledger_cursor *cursor, struct range *out,
                uint8_t room[CALL_BODY_MAX], struct error *err);

/* A fault of the database undoes what is not committed, and is the result of ledger_end(). */
void ledger_begin(struct ledger *ledger);
int ledger_end(struct ledger *ledger, struct error *err);

/* Adds the block's row, or names it again. False if a new one would take it past `cost_max`. */
bool ledger_add(struct ledger *ledger, const struct range *block, uint64_t cost, uint64_t ticket,
                uint64_t cost_max);

void ledger_remove(struct ledger *ledger, const struct range *block);

/* Removes the rows in `scope` under `place`, or anywhere if that is NULL. Returns the sum of their
 * blocks' sizes. It commits as it goes. */
uint64_t ledger_remove_under(struct ledger *ledger, const struct place *place,
                             const struct order_head *scope);
