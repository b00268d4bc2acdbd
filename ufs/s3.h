/* What the files of the S3 back end share. */
#pragma once

#include "ufs/backend.h"
#include "ufs/s3_bucket.h"
#include "ufs/s3_page.h"

#define S3_KEY_LENGTH_MAX 1024

struct s3 {
    struct ufs ufs;
    struct s3_bucket bucket;
    struct http_site change_site; /* a store limits the rates of reads and writes apart */
    _Atomic bool deletes_blindly; /* it has refused a DELETE for having a condition */
    _Atomic bool lists_by_marker; /* it has refused ListObjectsV2 and then answered version 1 */
    _Atomic bool skips_head;      /* it has refused a HEAD and then answered the GET */
};

static inline struct s3 *s3_of(const struct ufs *ufs)
{
    return (struct s3 *)ufs;
}

/* s3_paging.c: walking a listing. */

/* Fetches the next page that has anything on it, or else the last. */
struct paging {
    struct http_exchange exchange; /* has the outcome */
    const char *path;
    bool by_name; /* of the keys that begin with the path, and not of those in that folder */
    bool is_deep; /* of every key at any depth, with no common prefixes */
    unsigned max_keys;
    void (*done)(struct paging *paging);

    struct s3_page page; /* the caller's to free */

    struct { /* its own */
        struct s3 *s3;
        const char *place; /* "", a token or a marker */
        bool by_marker;
        bool was_refused;
        unsigned empty_pages;
        uint64_t pages;
        uint64_t landmark; /* the hash of an earlier place */
    } walk;
};

/* The first part is filled in and the rest zeroed. `cursor` is "" or from s3_paging_cursor(). */
void s3_paging_start(struct paging *paging, struct ufs *ufs, const char *cursor);

/* Where to go on after a page that is not the last. On the heap; NULL if out of memory. */
char *s3_paging_cursor(const struct paging *paging);

/* As s3_paging_start(), and waits. It does not call `done`, but returns the outcome. */
int s3_paging_fetch(struct paging *paging, struct ufs *ufs, const char *cursor, struct error *err);

/* Returns 0 for the next page, 1 if it has seen enough, or an error. */
typedef int s3_page_visitor(void *arg, const struct s3_page *page, struct error *err);

/* Fetches page after page from the first, each as `wanted` says, and waits. */
int s3_paging_visit(const struct paging *wanted, struct ufs *ufs, s3_page_visitor *visit, void *arg,
                    struct error *err);

/* s3_stat.c: what a path is, and which version. */

void s3_stat(struct ufs *ufs, struct query *query);
void s3_stat_file(struct ufs *ufs, struct query *query);
