#include "ufs/http_transfer.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "ufs/http_body.h"
#include "ufs/http_site.h"
#include "ufs/http_sockets.h"
#include "ufs/url.h"

#define RECEIVE_BUFFER_BYTES (128 * KIB)
#define REDIRECTS_MAX 10
#define REDIRECTS_RETRIED 2 /* a refusal at the end of one may be of an expired URL */
#define PYTHON_BACKLOG 5 /* its http.server drops more connections than this, for a second each */
#define DOCUMENT_BYTES_MAX (512 * MIB) /* an index page of about three million files */
#define REFUSAL_BYTES_KEPT (16 * KIB)
#define REDIRECT_BYTES_MAX (4 * MIB) /* libcurl gives its target only once the body has ended */

struct http_transfer {
    SLIST_ENTRY(http_transfer) idle_link;
    struct http_multi *multi;
    CURL *easy;

    struct http_exchange *exchange;
    struct http_request request;
    int64_t sent_ns; /* 0 until then */
    bool has_heard;
    int64_t heard_ms;
    struct http_feed feed;
    unsigned redirects;
    bool abroad;   /* a redirect has led to another origin */
    bool answered; /* and so out of the throttle */
    bool accepted;
    bool paused;
    int stopped_by; /* what a hook returned to end the body early */
    char cause[CURL_ERROR_SIZE];
};

struct http_multi {
    struct http_sockets sockets;
    struct origin_meter *meter;
    http_ended_fn *ended;
    http_paused_fn *paused;
    SLIST_HEAD(, http_transfer) idle; /* kept for their buffers and TLS sessions */
    int64_t served_ms;
};

static bool is_success(long status)
{
    return status >= 200 && status < 300;
}

static void note_answer(struct http_transfer *transfer, long status)
{
    if (transfer->answered)
        return;
    if (throttle_is_asked(status))
        transfer->multi->meter->throttled++;
    throttle_leave(&transfer->exchange->site->throttle, status, clock_now_ms());
    transfer->answered = true;
}

static void note_head(struct http_transfer *transfer)
{
    const struct http_reply *reply = &transfer->exchange->reply;
    struct http_site *site = transfer->exchange->site;

    if (reply->date_s > 0 && reply->age_s <= 0) { /* a cache passes on an old date */
        site->clock_ahead_s = reply->date_s - time(NULL);
        site->has_told_time = true;
    }
    if (reply->is_from_python && !transfer->abroad)
        site->throttle.ceiling = PYTHON_BACKLOG;
    if (reply->status == 429 && reply->retry_after_s > 0)
        throttle_hold(&site->throttle, reply->retry_after_s, clock_now_ms());
    if (is_success(reply->status) || reply->status >= 400)
        note_answer(transfer, reply->status);
}

static size_t on_header(char *line, size_t one, size_t length, void *arg)
{
    struct http_transfer *transfer = arg;

    transfer->heard_ms = clock_now_ms();
    if (!transfer->has_heard && !transfer->request.body) /* that would time the upload */
        timing_add(&transfer->multi->meter->first_byte, clock_now_ns() - transfer->sent_ns);
    transfer->has_heard = true;
    if (transfer->accepted) /* trailers come this way too */
        return length;
    http_reply_read_line(&transfer->exchange->reply, line, one * length);
    if (transfer->exchange->hooks->header)
        transfer->exchange->hooks->header(transfer->exchange, line, length);
    if (length <= 2) /* the end of the head */
        note_head(transfer);
    return length;
}

static int accept_once(struct http_transfer *transfer)
{
    struct http_exchange *exchange = transfer->exchange;

    if (!is_success(exchange->reply.status))
        return 0;
    transfer->multi->served_ms = transfer->heard_ms;
    if (transfer->accepted)
        return 0;
    transfer->accepted = true;
    return exchange->hooks->accept ? exchange->hooks->accept(exchange) : 0;
}

static int take_body(struct http_transfer *transfer, const char *bytes, size_t size)
{
    struct http_exchange *exchange = transfer->exchange;
    struct writer *body = &exchange->reply.body;

    int rc = accept_once(transfer);
    if (rc != 0)
        return rc;
    if (transfer->accepted && exchange->hooks->receive)
        return exchange->hooks->receive(exchange, bytes, size);
    if (!transfer->accepted &&
        body->size >= (exchange->reply.status / 100 == 3 ? REDIRECT_BYTES_MAX : REFUSAL_BYTES_KEPT))
        return HTTP_ENOUGH;
    if (body->size + size > DOCUMENT_BYTES_MAX ||
        (transfer->accepted && exchange->reply.content_length > (int64_t)DOCUMENT_BYTES_MAX))
        return error_set(&exchange->error, -EIO, "the reply is over %d MiB",
                         (int)(DOCUMENT_BYTES_MAX / MIB));
    put_bytes(body, bytes, size);
    return 0;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *arg)
{
    struct http_transfer *transfer = arg;

    transfer->heard_ms = clock_now_ms();
    int rc = take_body(transfer, bytes, one * size);
    if (rc == HTTP_PAUSE) {
        transfer->paused = true;
        transfer->multi->paused(transfer->exchange);
        return CURL_WRITEFUNC_PAUSE;
    }
    transfer->stopped_by = rc;
    return rc == 0 ? size : size + 1; /* any other count ends the transfer */
}

static bool may_pass(CURLcode code)
{
    switch (code) {
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return false;
    default:
        return true;
    }
}

static bool means_later(long status)
{
    return status == 408 || status == 429 || (status >= 500 && status != 501 && status != 505);
}

static int blame_curl(struct http_transfer *transfer, CURLcode code)
{
    struct error *err = &transfer->exchange->error;
    long proxy_status = 0;

    curl_easy_getinfo(transfer->easy, CURLINFO_HTTP_CONNECTCODE, &proxy_status);
    if (strstr(transfer->cause, "proxy") && strchr(transfer->cause, '@')) /* it holds a password */
        return error_set(err, -EIO,
                         "the proxy's address is malformed; check https_proxy and http_proxy");
    if (proxy_status >= 300)
        return error_set(err, means_later(proxy_status) ? -EAGAIN : -EIO,
                         "the proxy answers HTTP %ld; check --proxy and https_proxy", proxy_status);
    return error_set(err, may_pass(code) ? -EAGAIN : -EIO, "%s%s",
                     *transfer->cause ? transfer->cause : curl_easy_strerror(code),
                     code == CURLE_PEER_FAILED_VERIFICATION ? "; for a private CA, give --ca-bundle"
                                                            : "");
}

/* A signed URL may have expired on the way. The next attempt is sent to a new one. */
static bool may_have_expired(const struct http_transfer *transfer)
{
    long status = transfer->exchange->reply.status;

    return transfer->redirects > 0 && (status == 400 || status == 403 || status == 410) &&
           !transfer->request.head_only && transfer->exchange->failures < REDIRECTS_RETRIED;
}

static int judge(struct http_transfer *transfer, CURLcode code)
{
    struct http_exchange *exchange = transfer->exchange;
    struct http_reply *reply = &exchange->reply;

    if (transfer->feed.failure < 0)
        return transfer->feed.failure;
    if (transfer->stopped_by < 0 || transfer->stopped_by == HTTP_NEXT)
        return transfer->stopped_by;
    if (code != CURLE_OK && transfer->stopped_by != HTTP_ENOUGH)
        return blame_curl(transfer, code);
    int rc = accept_once(transfer);
    if (rc < 0 || rc == HTTP_NEXT)
        return rc;

    put_u8(&reply->body, '\0');
    if (reply->body.failed)
        return error_no_memory(&exchange->error);
    reply->body.size--;
    if (means_later(reply->status) || may_have_expired(transfer)) {
        http_reply_refusal(reply, &exchange->error);
        return exchange->error.code = -EAGAIN;
    }
    if (curl_easy_getinfo(transfer->easy, CURLINFO_EFFECTIVE_URL, &reply->url) != CURLE_OK)
        reply->url = "";
    reply->redirected = transfer->redirects > 0;
    return exchange->hooks->conclude(exchange);
}

static void recycle(struct http_transfer *transfer)
{
    if (transfer->sent_ns != 0) {
        transfer->multi->meter->in_flight--;
        http_request_log(&transfer->request, transfer->exchange->reply.status, transfer->sent_ns);
    }
    note_answer(transfer, 0);
    http_request_free(&transfer->request);
    writer_free(&transfer->exchange->reply.body);
    transfer->exchange->reply.url = NULL;
    SLIST_INSERT_HEAD(&transfer->multi->idle, transfer, idle_link);
}

void http_transfer_abandon(struct http_transfer *transfer)
{
    curl_multi_remove_handle(transfer->multi->sockets.curl, transfer->easy);
    recycle(transfer);
}

/* Hands libcurl a request for `url`. The headers are those of the first, or all but its
 * credentials. */
static int launch(struct http_transfer *transfer, const char *url)
{
    struct http_request *request = &transfer->request;
    struct error *err = &transfer->exchange->error;
    bool sends_all = request->credentials && !transfer->abroad;

    if (curl_easy_setopt(transfer->easy, CURLOPT_URL, url) != CURLE_OK)
        return error_no_memory(err);
    curl_easy_setopt(transfer->easy, CURLOPT_HTTPHEADER,
                     sends_all ? request->credentials : request->headers);
    CURLMcode code = curl_multi_add_handle(transfer->multi->sockets.curl, transfer->easy);
    return code == CURLM_OK ? 0 : error_set(err, -EIO, "libcurl: %s", curl_multi_strerror(code));
}

/* Where the reply sends us, if we are to follow. It lasts until the next transfer. */
static const char *redirect_of(const struct http_transfer *transfer, CURLcode code)
{
    long status = transfer->exchange->reply.status;
    const char *url = NULL;

    if (transfer->request.follow_redirects && code == CURLE_OK &&
        ((status >= 301 && status <= 303) || status == 307 || status == 308))
        curl_easy_getinfo(transfer->easy, CURLINFO_REDIRECT_URL, &url);
    return url;
}

/* libcurl would follow it too, but would take every header but two to any host. */
static int follow(struct http_transfer *transfer, const char *url)
{
    struct error *err = &transfer->exchange->error;

    if (++transfer->redirects > REDIRECTS_MAX)
        return error_set(err, -EIO, "it redirects more than %d times", REDIRECTS_MAX);
    transfer->abroad |= !url_same_origin((const char *)transfer->request.url.data, url);
    curl_multi_remove_handle(transfer->multi->sockets.curl, transfer->easy);
    return launch(transfer, url);
}

static void on_finished(CURL *easy, CURLcode code)
{
    char *private = NULL;

    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &private);
    struct http_transfer *transfer = (struct http_transfer *)private;
    struct http_multi *multi = transfer->multi;
    struct http_exchange *exchange = transfer->exchange;
    const char *onward = redirect_of(transfer, code);
    int verdict = onward ? follow(transfer, onward) : judge(transfer, code);
    if (onward && verdict == 0)
        return;
    http_transfer_abandon(transfer);
    multi->ended(exchange, verdict);
}

/* The options that hold for every request. Content decoding stays off: we serve stored bytes. */
static void configure(struct http_transfer *transfer)
{
    CURL *easy = transfer->easy;

    curl_easy_setopt(easy, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->cause);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_BYTES);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    /* Stores limit each connection's rate, so HTTP/2's one shared connection would be slower. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
}

static struct http_transfer *take_transfer(struct http_multi *multi)
{
    struct http_transfer *transfer = SLIST_FIRST(&multi->idle);

    if (transfer) {
        SLIST_REMOVE_HEAD(&multi->idle, idle_link);
        curl_easy_reset(transfer->easy);
        return transfer;
    }
    transfer = calloc(1, sizeof *transfer);
    if (transfer && !(transfer->easy = curl_easy_init())) {
        free(transfer);
        return NULL;
    }
    return transfer;
}

static int send_request(struct http_transfer *transfer)
{
    struct http_exchange *exchange = transfer->exchange;
    struct http_request *request = &transfer->request;

    int rc = exchange->hooks->prepare(exchange, request);
    if (rc < 0)
        return rc;
    curl_easy_setopt(transfer->easy, request->head_only ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
    if (request->method)
        curl_easy_setopt(transfer->easy, CURLOPT_CUSTOMREQUEST, request->method);
    if (request->body)
        http_feed_attach(&transfer->feed, transfer->easy, exchange, request,
                         transfer->multi->meter);
    http_add_header(request, "Accept-Encoding: %s", request->accepts_gzip ? "gzip" : "identity");
    for (const struct curl_slist *at = request->headers; at && request->credentials; at = at->next)
        http_add_credential(request, "%s", at->data);
    put_u8(&request->url, '\0');
    if (request->failed || request->url.failed)
        return error_no_memory(&exchange->error);
    return launch(transfer, (const char *)request->url.data);
}

int http_transfer_begin(struct http_multi *multi, struct http_exchange *exchange,
                        struct http_transfer **out)
{
    struct http_transfer *transfer = take_transfer(multi);

    if (!transfer) {
        throttle_leave(&exchange->site->throttle, 0, clock_now_ms());
        return error_no_memory(&exchange->error);
    }
    *transfer = (struct http_transfer){
        .multi = multi, .easy = transfer->easy, .exchange = exchange, .heard_ms = clock_now_ms()};
    exchange->reply = (struct http_reply){0};
    configure(transfer);
    http_site_configure(transfer->easy, exchange->site);
    int rc = send_request(transfer);
    if (rc < 0) {
        recycle(transfer);
        return rc;
    }
    transfer->sent_ns = clock_now_ns();
    multi->meter->in_flight++;
    *out = transfer;
    return 0;
}

int64_t http_transfer_heard_ms(const struct http_transfer *transfer)
{
    return transfer->paused ? clock_now_ms() : MAX(transfer->heard_ms, transfer->feed.sent_ms);
}

int http_transfer_resume(struct http_transfer *transfer)
{
    transfer->paused = false;
    transfer->heard_ms = clock_now_ms();
    CURLcode code = curl_easy_pause(transfer->easy, CURLPAUSE_CONT);
    if (code == CURLE_OK)
        return HTTP_PAUSE;
    int verdict = judge(transfer, code);
    http_transfer_abandon(transfer);
    return verdict;
}

int64_t http_multi_served_ms(const struct http_multi *multi)
{
    return multi->served_ms;
}

int http_multi_create(struct loop *loop, unsigned connections, struct origin_meter *meter,
                      http_ended_fn *ended, http_paused_fn *paused, struct http_multi **out,
                      struct error *err)
{
    struct http_multi *multi = calloc(1, sizeof *multi);

    if (!multi)
        return error_no_memory(err);
    int rc = http_sockets_open(&multi->sockets, loop, connections, on_finished, err);
    if (rc < 0) {
        free(multi);
        return rc;
    }
    multi->meter = meter;
    multi->ended = ended;
    multi->paused = paused;
    *out = multi;
    return 0;
}

void http_multi_destroy(struct http_multi *multi)
{
    for (struct http_transfer *transfer; (transfer = SLIST_FIRST(&multi->idle));) {
        SLIST_REMOVE_HEAD(&multi->idle, idle_link);
        curl_easy_cleanup(transfer->easy);
        free(transfer);
    }
    http_sockets_close(&multi->sockets);
    free(multi);
}
