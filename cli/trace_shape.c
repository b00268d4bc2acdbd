#include "cli/trace_shape.h"

#include <string.h>
#include <xxhash.h>

/* The depth is greatest just before some end, and falls by one with each. */
static void pass_end(const struct overlap *overlap, uint64_t index, uint64_t *depth, uint64_t *peak)
{
    *depth += overlap->ends[index % OVERLAP_ENDS].begun;
    *peak = MAX(*peak, *depth);
    --*depth;
}

void overlap_add(struct overlap *overlap, int64_t ended_ns, int64_t duration_ns)
{
    const int64_t begun_ns = ended_ns - duration_ns;
    uint64_t high = overlap->count++;

    if (high - overlap->first == OVERLAP_ENDS)
        pass_end(overlap, overlap->first++, &overlap->depth, &overlap->peak);
    if (high > 0) /* threads take the time a moment before their turn */
        ended_ns = MAX(ended_ns, overlap->ends[(high - 1) % OVERLAP_ENDS].ended_ns);
    overlap->ends[high % OVERLAP_ENDS].ended_ns = ended_ns;
    overlap->ends[high % OVERLAP_ENDS].begun = 0;

    for (uint64_t low = overlap->first; low < high;) {
        uint64_t middle = low + (high - low) / 2;

        if (overlap->ends[middle % OVERLAP_ENDS].ended_ns > begun_ns)
            high = middle;
        else
            low = middle + 1;
    }
    overlap->ends[high % OVERLAP_ENDS].begun++;
}

uint64_t overlap_peak(const struct overlap *overlap)
{
    uint64_t depth = overlap->depth;
    uint64_t peak = overlap->peak;

    for (uint64_t i = overlap->first; i < overlap->count; i++)
        pass_end(overlap, i, &depth, &peak);
    return peak;
}

enum access_kind access_classify(struct access_history *history, const struct trace_event *read)
{
    const uint64_t start = read->offset;
    const uint64_t end = start + read->size;

    if (start == 0 && end == read->file_size)
        return ACCESS_WHOLE_FILE;
    uint64_t hash = XXH3_64bits(read->path, strlen(read->path));
    struct read_file *file = &history->files[hash % ACCESS_FILES];
    bool adjoins = start == 0;

    if (file->path_hash != hash)
        *file = (struct read_file){hash};
    for (uint64_t i = 0; i < MIN(file->reads, ACCESS_READS); i++)
        adjoins |= file->last[i].end == start || file->last[i].start == end;
    file->last[file->reads % ACCESS_READS].start = start;
    file->last[file->reads++ % ACCESS_READS].end = end;
    return adjoins ? ACCESS_SEQUENTIAL : ACCESS_RANDOM;
}
