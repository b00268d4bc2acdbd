/* One page of an S3 listing: the XML that ListObjectsV2 returns. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* An object, or a common prefix, whose key ends in a slash and which has nothing else. */
struct s3_item {
    char *key;    /* decoded */
    char *etag;   /* as listed; NULL if it was not */
    int64_t size; /* negative if it was not listed */
    int64_t modified_s;
};

struct s3_page {
    struct s3_item *items;
    size_t count;
    char *next_token; /* NULL on the last page */
};

/* -EAGAIN if the XML is broken, as when it was cut short; -EIO if it is no listing. */
int s3_page_parse(const void *xml, size_t size, struct s3_page *out, struct error *err);

void s3_page_free(struct s3_page *page);
