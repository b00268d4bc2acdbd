/*
 * HTTP exchanges. An exchange is one purpose, such as "read these bytes", pursued over as many
 * attempts as it takes: each is prepared afresh, so it can be signed anew and resume where the last
 * one broke off.
 */
#pragma once

#include <stdatomic.h>

#include "base/bytes.h"
#include "base/path.h"
#include "base/thread.h"
#include "ufs/origin_meter.h"
#include "ufs/throttle.h"

/* Threads that drive exchanges over reused connections. */
struct http_pool;

struct http_exchange;
struct curl_slist;

#define HTTP_UNKNOWN INT64_C(-1)
#define HTTP_ETAG_SIZE (VERSION_LENGTH_MAX - 32) /* a version may hold one and a date */

/* A server as one source reaches it. Starts zeroed but for the first part. */
struct http_site {
    const char *ca_bundle; /* NULL: the system's */
    const char *proxy;     /* NULL: as the environment says; "": none */
    bool takes_changes;    /* its connections end by a reset; use a pool of its own */

    _Atomic int64_t clock_ahead_s; /* of ours, by its latest reply */
    _Atomic bool has_told_time;
    struct throttle throttle;
};

/* What a request sends: text, or else a stretch of a file, which the pool's thread reads. */
struct http_body {
    const char *text;
    int fd;
    uint64_t offset;
    uint64_t size;
    uint64_t furthest; /* the most that any attempt has sent; to pass it is progress */
};

struct http_request {
    const char *method;     /* NULL for a GET or HEAD */
    struct http_body *body; /* of a PUT or POST, which follows no redirect; outlives the attempt */
    bool head_only;
    bool follow_redirects;
    bool accepts_gzip; /* otherwise it asks for no encoding; nothing is ever decoded */
    struct writer url; /* without a NUL */
    struct curl_slist *headers;
    struct curl_slist *credentials; /* headers that no redirect takes to another origin */
    bool failed;                    /* out of memory; sticky */
};

/* What is known of the latest reply. A number that it did not give is HTTP_UNKNOWN. */
struct http_reply {
    long status;
    int64_t content_length;
    int64_t range_first, range_last, range_total; /* from Content-Range */
    int64_t modified_s;                           /* since 1970 */
    int64_t date_s;                               /* the server's clock */
    int64_t age_s;                                /* how long a cache on the way has held it */
    int64_t retry_after_s;
    bool encoded;        /* it has a Content-Encoding */
    bool chunked;        /* which voids any Content-Length */
    bool stored_gzipped; /* as GCS says, which decodes such a file unless gzip is accepted */
    bool transformed;    /* a proxy says that it has changed the body */
    bool redirected;     /* valid only during conclude() */
    bool is_from_python;
    bool etag_is_weak;
    char etag[HTTP_ETAG_SIZE]; /* without quotes; "" if there is none or it is too long */
    char content_type[64];
    char bucket_region[32];
    const char *url;    /* after redirects; valid only during conclude() */
    struct writer body; /* what receive() did not take, with a NUL after it during conclude() */
};

/* Besides 0 and an error code, hooks return these. */
enum {
    HTTP_ENOUGH = 1, /* from receive(): drop the rest of the body and conclude */
    HTTP_NEXT = 2,   /* from conclude() or accept(): make another request, at once */
    HTTP_PAUSE = 3,  /* from receive(): offer these bytes again after http_resume() */
};

/*
 * Hooks run on one of the pool's threads. One that fails sets the exchange's error and returns its
 * code, which ends the exchange unless it is -EAGAIN: then there is another attempt if time allows.
 */
struct http_hooks {
    int (*prepare)(struct http_exchange *exchange, struct http_request *request);
    /* Optional: sees each line of each reply's head, with its line end and without a NUL. */
    void (*header)(struct http_exchange *exchange, const char *line, size_t length);
    /* Optional: these vet the head of a 2xx reply, and take its body as it arrives. */
    int (*accept)(struct http_exchange *exchange);
    int (*receive)(struct http_exchange *exchange, const void *bytes, size_t size);
    /* Judges a complete reply of any status, except those that mean "try again later". */
    int (*conclude)(struct http_exchange *exchange);
    /*
     * Optional: `check_ms` have passed since the first attempt began, or since the last call. It
     * may call http_start_beside(), and sets `check_ms` anew, to 0 for no more calls. So may
     * receive(), when it pauses.
     */
    void (*check)(struct http_exchange *exchange);
    /* Exactly once; the error's code is 0 on success. It may free the exchange, or start it anew.
     */
    void (*done)(struct http_exchange *exchange);
};

struct http_exchange {
    const struct http_hooks *hooks;
    struct http_site *site;
    bool impatient;    /* someone is watching: give up within seconds */
    bool is_laborious; /* the server may work in silence, so no attempt is dropped early */
    int64_t check_ms;  /* see check() */
    const _Atomic bool *withdrawn; /* optional: soon after it is set, this ends with -ECANCELED */

    int64_t began_ms;  /* its first attempt */
    int64_t signed_ns; /* its latest attempt, where prepare() signs and notes it */
    bool advanced;     /* a hook sets this on progress that no later attempt has to repeat */
    unsigned failures; /* attempts that ended in -EAGAIN since the last progress */
    struct http_reply reply;
    struct error error; /* never -EAGAIN by the time of done() */

    struct { /* the pool's own */
        struct task task;
        TAILQ_ENTRY(http_exchange) link;
        struct http_driver *driver;
        struct http_transfer *transfer;
        struct event *timer;
        struct event *checker;
        int64_t progress_ms; /* the deadline counts from here */
        int64_t queued_ns;   /* 0 unless it found every place taken */
        bool resuming;
        int64_t silence_ms; /* how long this attempt may hear nothing */
    } pool;
};

struct http_limits {
    unsigned threads;
    unsigned transfers;
    int64_t deadline_ms;
};

/* `meter` must outlive the pool. */
int http_pool_start(const struct http_limits *limits, struct origin_meter *meter,
                    struct http_pool **out, struct error *err);

/* Ends every exchange with -ECANCELED and waits for their done(). Later ones end at once. */
void http_pool_stop(struct http_pool *pool);

void http_pool_free(struct http_pool *pool);

/* Any thread. On a stopped pool, done() is called before this returns. */
void http_start(struct http_pool *pool, struct http_exchange *exchange);

/* From `running`'s check(). It gets the next free place, on the same thread as `running`. */
void http_start_beside(const struct http_exchange *running, struct http_exchange *exchange);

/* From the done() of one that shares its thread. It ends with -ECANCELED before this returns. */
void http_cancel(struct http_exchange *exchange);

/* From the check() of one that has paused. It goes on once check() has returned. */
void http_resume(struct http_exchange *exchange);

/* The time of day there, in seconds since 1970. */
int64_t http_site_now_s(const struct http_site *site);

void http_add_header(struct http_request *request, const char *format, ...) PRINTF_LIKE(2);
/* `line` is "name:value", and the value may be empty. */
void http_add_line(struct http_request *request, const char *line);
void http_add_credential(struct http_request *request, const char *format, ...) PRINTF_LIKE(2);
void http_request_free(struct http_request *request);

/* Logs an attempt that has ended. `status` is 0 if there was no reply. */
void http_request_log(const struct http_request *request, long status, int64_t sent_ns);

/* Takes in one line of a reply's head. A status line begins a new reply. */
void http_reply_read_line(struct http_reply *reply, const char *line, size_t length);

/* Whether only the end of its connection ends its body, so that a cut cannot be told. */
bool http_reply_is_unframed(const struct http_reply *reply);

/* Copies an entity tag without its quotes and W/. False, and "", if it does not fit. */
bool http_etag_strip(char *out, size_t size, const char *tag);

/*
 * Sets `err` from a reply that is not a success, with the store's own error code if it gave one:
 * -ENOENT for "not found", -EACCES for "not allowed" and -EIO for the rest.
 */
int http_reply_refusal(const struct http_reply *reply, struct error *err);
