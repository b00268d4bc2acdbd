/*
 * INI as people type it: "key = value", "key: value" or a key alone; comments after # or ;;
 * straight or curly quotes. A line may hold a secret, so no message quotes one.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct ini {
    char *rest;    /* text from text_read_file(), which is cut up in place */
    unsigned line; /* that was read last */
};

/* Either a section's name or a key. The strings lie in the text. */
struct ini_entry {
    const char *section;
    const char *key;   /* without leading dashes */
    const char *value; /* NULL if the key stands alone */
    bool is_quoted;
};

/* Returns 1 with the next entry, 0 at the end, or an error about `line`. */
int ini_next(struct ini *ini, struct ini_entry *out, struct error *err);
