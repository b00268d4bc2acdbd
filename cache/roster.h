/*
 * The worker's side of the roster: a table of whole blocks in the shared arena, by which mounts and
 * shims on this host read them without asking. It is lossy: a block that it lacks is simply asked
 * for. Not thread-safe: the cache calls it under its lock.
 */
#pragma once

#include "cache/roster_view.h"

struct roster;

/* What the arena needs behind its blocks, which end at `capacity`. */
uint64_t roster_bytes(uint64_t capacity);

/* NULL if out of memory. */
struct roster *roster_create(const struct region *arena, uint64_t capacity);
void roster_destroy(struct roster *roster);

/* For readers in this process, who share a seat outside the arena. It needs no lock. */
const struct roster_view *roster_own_view(const struct roster *roster);

/* Lists a whole block, perhaps in another's place. */
void roster_post(struct roster *roster, const struct block_id *id, uint64_t offset);

/* Whether the block has been read by a mount or a shim since this was last asked. */
bool roster_take_mark(struct roster *roster, const struct block_id *id);

/* Unlists a block. True if no mount is reading it, and then none can begin to. */
bool roster_withdraw(struct roster *roster, const struct block_id *id, uint64_t offset);

/* Unlists all that an earlier process has listed, and counts the shims' reads from 0. */
void roster_withdraw_all(struct roster *roster);

/* Counts a seat as taken that an earlier process has lent, and leaves its claims. */
struct roster_seat *roster_inherit_seat(struct roster *roster, unsigned number);

unsigned roster_seat_number(const struct roster *roster, const struct roster_seat *seat);

/* NULL if all are taken. */
struct roster_seat *roster_take_seat(struct roster *roster);

/* Once its mount reads no more. Ends the claims that it has left. */
void roster_give_seat(struct roster *roster, struct roster_seat *seat);

/* Reads so far: by other processes' seats, by this one's, and by shims. */
struct roster_reads roster_reads(const struct roster *roster);
struct roster_reads roster_own_reads(const struct roster *roster);
struct roster_reads roster_shim_reads(const struct roster *roster);

unsigned roster_seats_taken(const struct roster *roster);
