/*
 * What calls mean: their ops, and the one codec of their bodies and replies. docs/protocol.md has
 * the layouts. Decoders ignore what follows a fixed layout, so a later release can append fields.
 * Decoded strings point into the reader's memory.
 */
#pragma once

#include "base/file_ref.h"
#include "base/query.h"
#include "transport/service.h"

/* The numbers are part of the wire format. */
enum op {
    OP_RESOLVE = 1,   /* place -> offer */
    OP_STAT = 2,      /* query -> answer */
    OP_LIST = 3,      /* query -> answer */
    OP_READ = 4,      /* range, within one block, and u8 read_mode -> its bytes */
    OP_LOAD = 5,      /* ranges -> u64, at once: how far readers may load ahead; it is advice */
    OP_RESIDENT = 6,  /* spans -> u64 bytes held, and for each block a u8 of tiers */
    OP_INFO = 7,      /* nothing -> info */
    OP_PREFETCH = 8,  /* ranges -> u8: all were fetched into free room; evicts nothing */
    OP_SEAT = 9,      /* nothing -> a seat at the roster, for as long as the lease; shm only */
    OP_IDENTIFY = 10, /* nothing -> identity */
    OP_RELOAD = 11,   /* nothing -> nothing, once the process has read its files again */

    /* orders.h has the parts of these. */
    OP_ROOM = 12,   /* nothing -> room */
    OP_SURVEY = 13, /* order of blocks -> outcomes: what the worker has of them */
    OP_FETCH = 14,  /* order of blocks -> outcomes, once each is resident or has failed */
    OP_PIN = 15,    /* order of blocks -> outcomes, once they are on record; fetches nothing */
    OP_UNPIN = 16,  /* order of places -> outcomes */
    OP_FREE = 17,   /* order of ranges -> outcomes */
    OP_SETTLE = 18, /* an order's head -> one outcome, once ended orders would outlast a crash */

    /* u64 ticket, string question -> u64 ticket, and the next part of the answer (fs/inquiry.h) */
    OP_INQUIRE = 19,
    OP_PATTERN = 20, /* u64 seed -> as many bytes as the reply may hold (pattern.h) */

    /* testbed.h has the parts of these. Only a testbed answers the last two. */
    OP_TESTBED_OPEN = 21,  /* ticket, terms -> u16 port */
    OP_TESTBED_CLOSE = 22, /* ticket -> nothing */
    OP_SAMPLE = 23,        /* u32 offset -> as many of its bytes as the reply may hold */
    OP_USAGE = 24,         /* nothing -> usage */

    OP_DOUBT = 25, /* place -> nothing; no name that is known below it is given unasked again */
};

/* The calls that programs wait for, whose time the metrics split. */
static inline bool op_is_awaited(uint16_t op)
{
    return op == OP_READ || op == OP_STAT || op == OP_LIST;
}

/*
 * A miss that waited for the origin with a buffer in hand could leave none for reads of what is
 * cached. So a read over a channel tries IF_CACHED, and on a miss makes AWAIT and then AWAITED.
 */
enum read_mode {
    READ_PLAIN = 0,     /* fetches the bytes if need be */
    READ_IF_CACHED = 1, /* a miss is an empty reply, at once */
    READ_AWAIT = 2,     /* as plain, but the reply is empty */
    READ_AWAITED = 3,   /* as plain, but it is not counted again */
};

/* Whether a READ's reply is to come with its checksum (cache/checksum.h). */
enum read_check {
    CHECK_NONE = 0,
    CHECK_SUM = 1,
    CHECK_AGAIN = 2, /* the last one did not match, so the worker is to look at its own copy */
};

#define LOAD_RANGE_BYTES_MAX GIB
#define RESIDENT_BLOCKS_MAX 16384 /* in one call */

/* Reply limits that are always enough. A list's reply is cut to whatever limit it is given. */
#define IDENTITY_BYTES_MAX 512
#define OFFER_BYTES_MAX 1024
#define ANSWER_BYTES_MIN 2048
#define PREFETCH_REPLY_BYTES_MAX 512
#define RESIDENT_REPLY_BYTES_MAX (8 + RESIDENT_BLOCKS_MAX)
#define INFO_BYTES_MAX 4096

/* A folder, as a mount names it. A query and a range begin with one too. */
struct place {
    const char *store;
    const char *path;
};

/* How a worker serves a place. */
struct offer {
    const char *store; /* its own name for the store, which later calls must use */
    int64_t ttl_ms;
    uint8_t replicas;
    uint64_t view; /* source_view_digest() */
};

/* What placement needs to know of a worker. */
struct identity {
    uint64_t id;       /* outlasts a restart */
    uint64_t instance; /* differs for every process */
    uint64_t capacity_bytes;
};

struct range {
    struct file_ref file;
    uint64_t offset;
    uint64_t length;
    bool is_replica; /* another worker ranks first for it, and should be the one to fetch it */
    enum read_check check;
};

/* Blocks of a file that is known by its key. */
struct span {
    uint8_t key[16];
    uint64_t offset; /* where a block starts */
    uint64_t length;
};

#define SPAN_BYTES 32

#define INFO_COUNTERS_MAX 64
#define INFO_WORD_MAX 47

/* Counters travel with their names, so a mount shows those of a later release too. */
struct info {
    char version[INFO_WORD_MAX + 1];
    size_t count;
    struct counter {
        char name[INFO_WORD_MAX + 1];
        uint64_t value;
    } counters[INFO_COUNTERS_MAX];
};

/* Each decoder returns false on input that is short, or that breaks a limit or a rule above. */

void place_put(struct writer *writer, const struct place *place);
bool place_get(struct reader *reader, struct place *place);

void offer_put(struct writer *writer, const struct offer *offer);
bool offer_get(struct reader *reader, struct offer *offer);

void identity_put(struct writer *writer, const struct identity *identity);
bool identity_get(struct reader *reader, struct identity *identity);

/* The question: `store`, `path`, `cursor`, `max_age_ms` and `listing_ms`. */
void query_put(struct writer *writer, const struct query *query);
bool query_get(struct reader *reader, struct query *query);

/* The answer: `age_ms`, `next_cursor` and `entries`, which the decoder copies to the heap. */
void answer_put(struct writer *writer, const struct query *query);
bool answer_get(struct reader *reader, struct query *query);

/* A range is never empty, and lies within its file. */
size_t range_bytes(const struct file_ref *file);
void range_put(struct writer *writer, const struct range *range);
bool range_get(struct reader *reader, struct range *range);

/* Rewrites the end of a READ's body: a range, and one byte more. */
void read_set(uint8_t *body, size_t body_size, bool is_replica, enum read_check check,
              enum read_mode mode);

/* The body of a READ, which lies within one block and asks for no more than the reply may hold. */
bool read_get(const struct call *call, struct range *range, enum read_mode *mode);

void span_put(struct writer *writer, const struct span *span);
bool span_get(struct reader *reader, struct span *span);

void info_add(struct info *info, const char *name, uint64_t value);
uint64_t info_value(const struct info *info, const char *name); /* 0 if there is no such counter */
void info_put(struct writer *writer, const struct info *info);
bool info_get(struct reader *reader, struct info *info);
