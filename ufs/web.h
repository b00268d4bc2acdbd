/* What the files of the web back end share. */
#pragma once

#include "ufs/backend.h"

#define WEB_TOKEN_LENGTH_MAX 16383

struct web {
    struct ufs ufs;
    bool versions_by_date;   /* as its index gives them, so that a stat agrees */
    _Atomic bool skips_head; /* it has refused a HEAD and then answered the GET */
    _Atomic bool knows_head; /* it has answered a HEAD about a file */

    pthread_mutex_t lock; /* over the token */
    int64_t token_read_ms;
    char token[WEB_TOKEN_LENGTH_MAX + 1];
};

static inline struct web *web_of(const struct ufs *ufs)
{
    return (struct web *)ufs;
}

/* web_access.c: the URL and the credentials. */

/* -EINVAL for one that may not be sent. It reads nothing, so it is done as a source is added. */
int web_check_headers(const struct source_settings *settings, struct error *err);

/* Reads the source's token. */
int web_access_open(struct ufs *ufs, struct error *err);
void web_access_close(struct ufs *ufs);

void web_address(const struct ufs *ufs, const char *path, bool with_slash,
                 struct http_request *request);

/* As http_reply_refusal(), or -EAGAIN if a newer token may help. */
int web_refusal(const struct ufs *ufs, struct http_exchange *exchange);

/* For a reply that is some other page than the one asked for. Returns -EACCES. */
int web_refuse_detour(struct http_exchange *exchange);

/* web_stat.c: what a path is, and which version. */

void web_stat(struct ufs *ufs, struct query *query);
void web_stat_file(struct ufs *ufs, struct query *query);

void web_version_from_date(char out[VERSION_LENGTH_MAX + 1], int64_t modified_s, uint64_t size);

/* Whether a file with this time could change again and keep it. */
bool web_is_unsettled(int64_t modified_s, const struct http_reply *reply);

/* As a dialect's check_version(). */
int web_check_version(const struct http_reply *reply, const struct file_ref *file,
                      struct error *err);
