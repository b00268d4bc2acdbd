/*
 * Reads the XML of S3 and STS. A conforming parser will not do: keys may hold control characters
 * and bytes that are not UTF-8, which it refuses, and carriage returns, which it changes.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A document, or the content of an element. It borrows the text. */
struct xml {
    const char *at, *end;
};

struct xml_element {
    struct xml name; /* without its namespace */
    struct xml content;
};

struct xml xml_over(const void *text, size_t size);

/* Takes the next child from `parent`: 1, or 0 after the last, or -1 if it is cut off or broken. */
int xml_next(struct xml *parent, struct xml_element *child);

bool xml_is_named(const struct xml_element *element, const char *name);

/* Finds the content at `path`, such as "Error/Code", taking the first child of each name. */
bool xml_find(struct xml parent, const char *path, struct xml *out);

/*
 * Copies content with its references decoded; an & that begins none stands for itself. The result
 * is never longer than the content. False, and "", if it holds an element or a NUL, or does not
 * fit.
 */
bool xml_copy(struct xml content, char *out, size_t size);

/* Both in one. */
bool xml_field(struct xml parent, const char *path, char *out, size_t size);

/* Seconds since 1970 of a time such as 2013-05-24T00:00:00.000Z or …+02:00; 0 if it is none. */
int64_t aws_parse_time(const char *text);
