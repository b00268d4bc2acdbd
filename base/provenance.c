#include "base/provenance.h"

const char *const provenance_names[PROVENANCES] = {"", "ram", "disk", "peer", "origin"};

void tier_counts_put(struct sheet *sheet, const struct tier_counts *counts)
{
    static const struct metric hits = {"warmfs_tier_hits_total", METRIC_COUNTER,
                                       "Reads, by where their bytes were found."};
    static const struct metric bytes = {"warmfs_tier_bytes_total", METRIC_COUNTER,
                                        "Bytes read, by where they were found."};

    for (int from = FROM_RAM; from < PROVENANCES; from++) {
        sheet_put_count(sheet, &hits, LABELS("tier", provenance_names[from]), counts->hits[from]);
        sheet_put_count(sheet, &bytes, LABELS("tier", provenance_names[from]), counts->bytes[from]);
    }
}
