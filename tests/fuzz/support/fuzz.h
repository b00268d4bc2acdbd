/*
 * What the fuzz targets share. A target is a table of parts, one for each parser, and the first
 * byte of an input picks the part. A part must be repeatable, so it starts no thread.
 */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/bytes.h"
#include "base/error.h"

/* Both are on the heap with no room to spare, so that AddressSanitizer sees a read past the end. */
struct input {
    const uint8_t *bytes;
    size_t size;
    char *text; /* up to the first NUL; the part may change it */
};

/* Returns whether the parser took the input, and aborts if a promise is broken. */
typedef bool fuzz_part(struct input input);

/* Each target defines these two. The table ends with NULL. */
extern fuzz_part *const fuzz_parts[];
void fuzz_sow(void);

/* For fuzz_sow(): an input to start from, which `part` must take. The first frees `bytes`. */
void seed(fuzz_part *part, struct writer *bytes);
void seed_text(fuzz_part *part, const char *text);

#define require(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

static inline bool same(const char *text, const char *other)
{
    return strcmp(text, other) == 0;
}

bool writers_equal(const struct writer *one, const struct writer *other);

/* Whether `result` is no failure. One that is must have left its code and a printable cause. */
bool succeeded(int result, const struct error *err);

/* Whether `text` can be the value of an HTTP header. */
bool fits_header(const char *text);

/* Decodes one record and encodes it again; false if it is refused. */
typedef bool recoder(struct reader *in, struct writer *out);

/* A record must come out as it went in. A lenient decoder may change it, but only once. */
bool check_exact_codec(struct input input, recoder *recode);
bool check_lenient_codec(struct input input, recoder *recode);

/* An empty folder for the run, and the file `name` in it. The result lasts until the next call. */
const char *fuzz_folder(void);
const char *fuzz_file(const char *name, const void *bytes, size_t size);

/* For the two drivers. `keep` is given each seed as a whole input, once it has been tried. */
void fuzz_start(void (*keep)(const uint8_t *bytes, size_t size));
bool fuzz_try(const uint8_t *bytes, size_t size);
