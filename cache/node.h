/* A file version or a directory, as the namespace stores it. */
#pragma once

#include "base/query.h"
#include "cache/block_id.h"

/* As a time: never. As the time of a fact: so far ahead that the fact never gets old. */
#define NODE_NEVER INT64_MIN
#define NODE_ALWAYS INT64_MAX

/* What is known of a name. Only the first two are shown in its directory. */
enum name_standing {
    NAME_LISTED,
    NAME_FOUND,   /* by look-ups alone */
    NAME_OMITTED, /* found, and then left out of a listing, as index pages do with dot files */
    NAME_GONE,    /* kept so that no older fact brings it back, and for its inode if it returns */
};

/* Times are clock_now_ns(). The strings are borrowed. */
struct node {
    uint64_t ino;
    uint64_t parent;
    uint32_t source; /* an index that the namespace's owner gives meaning to */
    bool stale;      /* it is bare, gone or refused, so its name must be asked about */
    struct entry entry;
    const char *path;
    struct file_key key; /* of a file: its blocks are (key, 0), (key, 1) and so on */
    int64_t listed_ns;   /* of a directory: as of when its entries are known to be all */

    /* The mount's own doing; see amend.h. */
    bool is_held;
    bool is_draft; /* its bytes are in staging, and its version and key are not theirs */
    bool is_removed;
    bool has_own_attributes; /* which the store cannot keep, and so does not overrule */
    int64_t changed_ns;      /* when it last got another path or version, or 0 */

    /* Set only in a node that was found by name. */
    int64_t seen_ns;  /* as of when its name led to it */
    int64_t named_ns; /* as of when its name was there, which a bare entry shows too */
    enum name_standing standing;
};

#define NODE_RECORD_MAX (PATH_LENGTH_MAX + NAME_LENGTH_MAX + VERSION_LENGTH_MAX + 128)

/* A node with the memory that its strings point into; so it cannot be assigned to another. */
struct node_copy {
    struct node node;
    uint8_t record[NODE_RECORD_MAX];
};

/* The record holds all but `ino` and the fields of its name. */
void node_put(struct writer *writer, const struct node *node);
bool node_get(struct reader *reader, struct node *node);

/* How old something known as of `time_ns` is, rounded up; FOREVER_MS + 1 if it is NODE_NEVER. */
int64_t node_age_ms(int64_t time_ns);
