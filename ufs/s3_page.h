/* One page of an S3 listing: the XML that ListObjects returns, in either version. */
#pragma once

#include "ufs/source.h"

/* An object, or a common prefix, whose key ends in a slash and which has nothing else. */
struct s3_item {
    char *key;       /* decoded; or as it was listed, if it is garbled */
    bool is_garbled; /* it holds a NUL, or markup */
    char *etag;      /* without quotes; NULL if none was listed */
    int64_t size;    /* negative if it was not listed */
    int64_t modified_s;
};

struct s3_page {
    struct s3_item *items;
    size_t count;
    char *next;          /* where the listing goes on; NULL on the last page */
    bool next_is_marker; /* of version 1, and not a continuation token */
};

/* -EAGAIN if the XML is broken, as when it was cut short; -EIO if it is no listing. */
int s3_page_parse(const void *xml, size_t size, enum list_encoding encoding, struct s3_page *out,
                  struct error *err);

void s3_page_free(struct s3_page *page);
