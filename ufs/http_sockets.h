/* A libcurl multi handle whose sockets and timer a loop watches. It runs on that loop's thread. */
#pragma once

#include <curl/curl.h>

#include "base/loop.h"

/* The transfer is still in the multi handle. */
typedef void http_finished_fn(CURL *easy, CURLcode code);

/* It stays where it is while it is open. */
struct http_sockets {
    CURLM *curl;
    struct event_base *base;
    struct event *timer;
    http_finished_fn *finished;
};

/* It keeps up to `connections` for reuse. A failure leaves nothing to close. */
int http_sockets_open(struct http_sockets *sockets, struct loop *loop, unsigned connections,
                      http_finished_fn *finished, struct error *err);

/* Once it has no transfers. */
void http_sockets_close(struct http_sockets *sockets);
