/* The local record of what an upload has left in a store. It outlasts its process. */
#pragma once

#include "base/error.h"
#include "base/path.h"

#define JOURNAL_TOKEN_MAX 2047

struct journal {
    char store[STORE_LENGTH_MAX + 1];
    char path[PATH_LENGTH_MAX + 1];
    char token[JOURNAL_TOKEN_MAX + 1]; /* the back end's */
};

/*
 * Replaces `file`. It is not synced, so a power cut may lose it. A failure is only logged: a full
 * disk is no reason to keep data from the store.
 */
void journal_write(const char *file, const char *store, const char *path, const char *token);

/* -ENODATA if a crash cut it short, and -ENXIO if it is of a format that this release lacks. */
int journal_read(const char *file, struct journal *out, struct error *err);

/* -EPROTO if another release has written it. It changes nothing. */
int journal_check_format(const char *file, struct error *err);
