/* Feeds a request's body to libcurl, for one attempt. */
#pragma once

#include <curl/curl.h>

#include "ufs/http.h"

/* Starts zeroed, and lasts as long as the attempt. */
struct http_feed {
    struct http_exchange *exchange;
    struct http_body *body;
    struct origin_meter *meter;
    uint64_t sent;
    int64_t sent_ms; /* when libcurl last took some */
    int failure;     /* the code of the exchange's error, if the body could not be read */
};

/* `request` has a body. */
void http_feed_attach(struct http_feed *feed, CURL *easy, struct http_exchange *exchange,
                      struct http_request *request, struct origin_meter *meter);
