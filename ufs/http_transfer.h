/*
 * One attempt of an exchange on libcurl's multi interface, driven by a loop. Everything here runs
 * on that loop's thread.
 */
#pragma once

#include "base/loop.h"
#include "ufs/http.h"

/* A libcurl multi handle: its connections, and the transfers that run on them. */
struct http_multi;
struct http_transfer;

/* `verdict` is 0, HTTP_NEXT, or the code of the exchange's error. The transfer is gone. */
typedef void http_ended_fn(struct http_exchange *exchange, int verdict);

/* Its receive() has returned HTTP_PAUSE. */
typedef void http_paused_fn(struct http_exchange *exchange);

int http_multi_create(struct loop *loop, unsigned connections, struct origin_meter *meter,
                      http_ended_fn *ended, http_paused_fn *paused, struct http_multi **out,
                      struct error *err);

/* Once it has no transfers. */
void http_multi_destroy(struct http_multi *multi);

/* Prepares and sends a request, which has entered its site's throttle and is seen out of it here.
 * Unless this fails, `ended` follows, and never before it returns. */
int http_transfer_begin(struct http_multi *multi, struct http_exchange *exchange,
                        struct http_transfer **out);

/* Drops a transfer without `ended`. Not from within a hook. */
void http_transfer_abandon(struct http_transfer *transfer);

/* HTTP_PAUSE if the transfer goes on. Otherwise it is gone, without `ended`, and this is its
 * verdict. */
int http_transfer_resume(struct http_transfer *transfer);

/* When the transfer last sent or received anything, or else when it began. While it pauses, now. */
int64_t http_transfer_heard_ms(const struct http_transfer *transfer);

/* When a transfer last received some of a successful reply; 0 if none has. */
int64_t http_multi_served_ms(const struct http_multi *multi);
