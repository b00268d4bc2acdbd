/* The shape of a stream of operations, in fixed memory. Both structs start zeroed. */
#pragma once

#include "base/trace.h"

#define OVERLAP_ENDS 65536

/* How many run at once. One that outlasts OVERLAP_ENDS others counts only beside those. */
struct overlap {
    struct {
        int64_t ended_ns;
        uint32_t begun; /* how many began since the end before it */
    } ends[OVERLAP_ENDS];
    uint64_t first, count; /* of all ends, the oldest that is kept and the number */
    uint64_t depth, peak;  /* as of the ends that are not kept */
};

/* In order of their ends. */
void overlap_add(struct overlap *overlap, int64_t ended_ns, int64_t duration_ns);
uint64_t overlap_peak(const struct overlap *overlap);

enum access_kind {
    ACCESS_WHOLE_FILE,
    ACCESS_SEQUENTIAL, /* from the start, or next to one of the file's last reads */
    ACCESS_RANDOM,
    ACCESS_KINDS,
};

#define ACCESS_FILES 4096
#define ACCESS_READS 16 /* of a file: they end out of order, and several threads may share it */

struct access_history {
    struct read_file {
        uint64_t path_hash;
        uint64_t reads;
        struct {
            uint64_t start, end;
        } last[ACCESS_READS];
    } files[ACCESS_FILES];
};

enum access_kind access_classify(struct access_history *history, const struct trace_event *read);
