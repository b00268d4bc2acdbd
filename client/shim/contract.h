/*
 * What a mount's daemon and the shim agree on. Both are on one host, so it has that host's byte
 * order, but they may be of different releases. docs/protocol.md gives the rules.
 *
 * An ioctl on any file of the mount gives an invitation. The socket that it names gives a handover,
 * with descriptors: the key table's, which leads from an inode to its file key, and then those of
 * the local arenas, whose rosters lead from there to blocks.
 */
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include "cache/roster_layout.h"

#define SHIM_VERSION 1
#define SHIM_ARENAS_MAX 8

/* Every file of a mount shows these, so the shim asks next to no other filesystem. */
#define SHIM_FILE_BLKSIZE (128 * KIB)
#define SHIM_FILE_INO_MIN (UINT64_C(1) << 40)

/* The same in every version. */
struct shim_invitation {
    uint64_t version;
    uint8_t token[16]; /* only the daemon knows it, and repeats it in the handover */
    char socket[40];   /* an abstract name */
};

#define SHIM_IOCTL _IOR(0xB7, 0xBF, struct shim_invitation)

struct shim_handover {
    uint8_t token[16];
    uint64_t arenas_mark; /* as in the key table, of these arenas */
    uint64_t arena_count;
    struct roster_plan plans[SHIM_ARENAS_MAX];
};

/* It has no lock: one that is torn, or is another inode's, fails its check. */
struct key_slot {
    _Alignas(32) _Atomic uint64_t key[2];
    _Atomic uint64_t check;
};

struct key_table_layout {
    uint64_t version;
    uint64_t slot_count;          /* a power of two */
    _Atomic uint64_t arenas_mark; /* changes with the set of local arenas */
    /* The serving process holds this robust mutex, whose first word the kernel marks at its death.
     */
    _Alignas(64) union {
        pthread_mutex_t mutex;
        _Atomic uint32_t word;
    } life;
    _Alignas(64) struct key_slot slots[];
};

_Static_assert(sizeof(struct shim_invitation) == 64 && sizeof(struct shim_handover) == 416 &&
                   sizeof(struct key_slot) == 32 && sizeof(struct key_table_layout) == 128,
               "other releases rely on these layouts");

/* A file as stat() shows it. */
struct shown_file {
    uint64_t ino;
    uint64_t size;
    int64_t mtime_ns;
};

static inline bool key_table_is_served(const struct key_table_layout *table)
{
    uint32_t word = table->life.word;

    return (word & FUTEX_TID_MASK) != 0 && !(word & FUTEX_OWNER_DIED);
}

/* Inode numbers count up, so no two files share a slot until there are more than slots. */
static inline uint64_t key_slot_number(uint64_t ino, uint64_t slot_count)
{
    return ino & (slot_count - 1);
}

/* Never 0, which is an empty slot's. */
static inline uint64_t key_slot_check(const struct shown_file *file, const uint64_t key[2])
{
    const uint64_t words[] = {file->ino, file->size, (uint64_t)file->mtime_ns, key[0], key[1]};
    uint64_t sum = 0;

    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        sum = (sum ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
        sum ^= sum >> 32;
    }
    return sum ?: 1;
}

static inline bool key_slot_get(const struct key_slot *slot, const struct shown_file *file,
                                struct file_key *out)
{
    const uint64_t key[2] = {slot->key[0], slot->key[1]};

    memcpy(out->bytes, key, sizeof key);
    return slot->check == key_slot_check(file, key);
}
