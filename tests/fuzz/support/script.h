/*
 * A real under-store over a server that answers from a script, with no socket and no thread. The
 * script is HTTP replies, each ended by a form feed. The first answers the opening's probe.
 */
#pragma once

#include "tests/fuzz/support/fuzz.h"
#include "ufs/http.h"
#include "ufs/source.h"

/* Takes in a reply's head, and leaves `text` at its body. */
void script_read_head(struct reader *text, struct http_reply *reply);

/* Lists the source's prefix to its end, and asks about "a" in it. Every entry must be usable. */
bool script_list(const struct source *source, struct input script);

/*
 * Reads a stretch of "a", and then all of it: 100 bytes, with the ETag "v1". A reply's body is
 * replaced by the bytes that its head speaks of, and none of another version's may be delivered.
 */
bool script_read(const struct source *source, struct input script);

#define TEN_BYTES "0123456789"
#define FIFTY_BYTES TEN_BYTES TEN_BYTES TEN_BYTES TEN_BYTES TEN_BYTES
