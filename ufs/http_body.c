#include "ufs/http_body.h"

#include <assert.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

#define SEND_BUFFER_BYTES (256 * KIB)
#define ASK_FIRST_BYTES MIB /* a larger body awaits the server's consent, to hear any refusal */

static size_t on_send(char *out, size_t one, size_t room, void *arg)
{
    struct http_feed *feed = arg;
    struct http_body *body = feed->body;
    struct error *err = &feed->exchange->error;
    ssize_t size = (ssize_t)MIN(one * room, body->size - feed->sent);

    if (size == 0)
        return 0;
    if (body->text)
        memcpy(out, body->text + feed->sent, (size_t)size);
    else
        size = pread(body->fd, out, (size_t)size, (off_t)(body->offset + feed->sent));
    if (size <= 0) {
        feed->failure = error_set(err, -EIO, "cannot read the local file: %s",
                                  size ? strerror(errno) : "it has shrunk");
        return CURL_READFUNC_ABORT;
    }
    if (!body->text)
        tally(&feed->meter->sent_bytes, (uint64_t)size);
    feed->sent_ms = clock_now_ms();
    feed->sent += (uint64_t)size;
    if (feed->sent > body->furthest) {
        body->furthest = feed->sent;
        feed->exchange->advanced = true;
    }
    return (size_t)size;
}

/* libcurl starts again by itself when a connection that it had kept turns out to be closed. */
static int on_rewind(void *arg, curl_off_t offset, int origin)
{
    struct http_feed *feed = arg;

    if (origin != SEEK_SET || offset != 0)
        return CURL_SEEKFUNC_CANTSEEK;
    feed->sent = 0;
    return CURL_SEEKFUNC_OK;
}

void http_feed_attach(struct http_feed *feed, CURL *easy, struct http_exchange *exchange,
                      struct http_request *request, struct origin_meter *meter)
{
    assert(!request->follow_redirects);
    *feed = (struct http_feed){.exchange = exchange, .body = request->body, .meter = meter};
    curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body->size);
    curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)SEND_BUFFER_BYTES);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_send);
    curl_easy_setopt(easy, CURLOPT_READDATA, feed);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, on_rewind);
    curl_easy_setopt(easy, CURLOPT_SEEKDATA, feed);
    http_add_header(request, "Expect:%s",
                    request->body->size > ASK_FIRST_BYTES ? " 100-continue" : "");
}
