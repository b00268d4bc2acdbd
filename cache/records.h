/*
 * The vault's table of which block lies where. A block has a record for as long as it has space,
 * unless the vault has no memory for one. Under the cache's lock, unless a function says otherwise.
 *
 * NULL stands for the table of an arena that ends with its process. That, and a block without a
 * record, make any change do nothing.
 */
#pragma once

#include "cache/block.h"
#include "cache/vault.h"

struct records {
    struct vault *vault;
    struct record *table; /* record N is table[N - 1] */
    uint32_t count;
    uint32_t first_free; /* or 0 */
    bool is_full;
    bool is_frozen;
};

/* A record that an earlier process has left. */
struct relic {
    uint64_t offset;
    uint32_t number;
};

/* Gives the records that lie within the arena, by offset, and frees the rest. The caller frees
 * `out`. */
int records_open(struct records *records, struct vault *vault, struct relic **out, size_t *count,
                 struct error *err);

static inline struct record *records_at(const struct records *records, uint32_t number)
{
    return records && number != 0 ? &records->table[number - 1] : NULL;
}

void records_add(struct records *records, struct block *block);
void records_remove(struct records *records, uint32_t number);

/* Needs no lock, but a pin. */
void records_note_whole(struct records *records, const struct block *block, uint64_t checksum);

void records_note_damage(struct records *records, const struct block *block);

/* Where it lies, and whether it is kept. */
void records_update(struct records *records, const struct block *block);

/* Whether a mount may be replying from the block, or may be reading by the seat. */
void records_note_loan(struct records *records, const struct block *block, bool is_lent);
void records_note_seat(struct records *records, unsigned seat, bool is_lent);

/* A worker that stops ends loans that its mounts have not. So from now on no loan, seat or record
 * goes. */
void records_freeze(struct records *records);
