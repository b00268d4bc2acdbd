/* Users' text: showing it safely, and reading files of it as people save them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/bytes.h"
#include "base/error.h"

/*
 * Copies `text` with control characters and bytes that are not UTF-8 written as \xNN, so that the
 * result is one line, harmless on a terminal and valid in JSON. Escaping twice changes nothing.
 * Cuts at a character to fit `size`, which is at least 1, and returns the length written.
 */
size_t text_escape(char *out, size_t size, const char *text);

/* Writes 2 * `size` lower-case digits and a NUL. */
void text_hex(char *out, const void *bytes, size_t size);

bool text_is_utf8(const char *text);

bool text_starts_with(const char *text, const char *prefix);

/* Removes white space, no-break spaces included, from both ends in place. */
char *text_trim(char *text);

/*
 * Turns the bytes of a text file into a string that the caller frees, and empties `raw`. A byte
 * order mark is dropped, UTF-16 becomes UTF-8, and CRLF and CR become LF. Binary content is
 * -EINVAL. `name` is for the error.
 */
int text_decode(const char *name, struct writer *raw, char **out, struct error *err);

/* Reads and decodes a text file of at most `max_bytes`. */
int text_read_file(const char *path, size_t max_bytes, char **out, struct error *err);
