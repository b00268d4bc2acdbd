/*
 * Takes a manifest's text apart into records, whatever its layout: a table under a header, or bare
 * lines of a name and perhaps a size. What the fields mean is manifest_parse.c's business.
 */
#pragma once

#include "base/error.h"

enum manifest_field { FIELD_PATH, FIELD_SIZE, FIELD_ETAG, FIELD_MTIME, FIELD_COUNT };

/* Without quotes or padding; "" if absent. They last for one call, which may change them. */
struct manifest_record {
    char *fields[FIELD_COUNT];
    unsigned line;
};

typedef int manifest_record_taker(void *arg, struct manifest_record *record, struct error *err);

/* `text` is as text_decode() gives it. Stops at the first error, which gains the line's number. */
int manifest_records_read(const char *text, manifest_record_taker *take, void *arg,
                          struct error *err);
