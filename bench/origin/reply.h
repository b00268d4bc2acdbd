/* What the simulated origin answers: HTTP/1.1 over a dataset, without sockets or time. */
#pragma once

#include "bench/origin/dataset.h"

#define ORIGIN_REQUEST_MAX 8192

/* The dataset is also this S3 bucket, in path style. Signatures are not checked. */
#define ORIGIN_BUCKET "data"

enum origin_request_kind { ORIGIN_GET, ORIGIN_HEAD, ORIGIN_LIST, ORIGIN_OTHER, ORIGIN_KINDS };

struct origin_reply {
    enum origin_request_kind kind;
    char head[ORIGIN_REQUEST_MAX + 512]; /* the status line, the fields and the empty line */
    size_t head_size;
    /* The body is `length` bytes from `offset`: of `index` if that is not NULL, else of `file`. */
    char *index; /* the caller frees it */
    struct dataset_node file;
    uint64_t offset;
    uint64_t length;
    bool last; /* the connection closes after it */
};

/*
 * `text` is a request's line and fields, without the empty line. It is cut up in place. With no
 * `dataset` the answer is 503.
 */
void origin_reply_to(const struct dataset *dataset, char *text, struct origin_reply *reply);
