#include "ufs/http_transfer.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

#define RECEIVE_BUFFER_BYTES (128 * KIB)
#define REDIRECTS_MAX 8L
#define DOCUMENT_BYTES_MAX (512 * MIB) /* an index page of about three million files */
#define REFUSAL_BYTES_KEPT (16 * KIB)

struct http_transfer {
    SLIST_ENTRY(http_transfer) idle_link;
    struct http_multi *multi;
    CURL *easy;

    struct http_exchange *exchange;
    struct http_request request;
    int64_t heard_ms;
    bool accepted;
    int stopped_by; /* what a hook returned to end the body early */
    char cause[CURL_ERROR_SIZE];
};

struct http_multi {
    CURLM *curl;
    struct event_base *base;
    struct event *timer;
    http_ended_fn *ended;
    SLIST_HEAD(, http_transfer) idle; /* kept for their buffers and TLS sessions */
    int64_t served_ms;
};

void http_add_header(struct http_request *request, const char *format, ...)
{
    struct curl_slist *longer = NULL;
    va_list args;
    char *line;

    va_start(args, format);
    if (vasprintf(&line, format, args) >= 0) {
        longer = curl_slist_append(request->headers, line);
        free(line);
    }
    va_end(args);
    if (longer)
        request->headers = longer;
    else
        request->failed = true;
}

static bool is_success(long status)
{
    return status >= 200 && status < 300;
}

static size_t on_header(char *line, size_t one, size_t length, void *arg)
{
    struct http_transfer *transfer = arg;

    transfer->heard_ms = clock_now_ms();
    if (!transfer->accepted) /* trailers come this way too */
        http_reply_read_line(&transfer->exchange->reply, line, one * length);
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
    if (rc < 0)
        return rc;
    if (transfer->accepted && exchange->hooks->receive)
        return exchange->hooks->receive(exchange, bytes, size);
    if (!transfer->accepted && body->size >= REFUSAL_BYTES_KEPT)
        return HTTP_ENOUGH;
    if (body->size + size > DOCUMENT_BYTES_MAX)
        return error_set(&exchange->error, -EIO, "the listing is over %d MiB",
                         (int)(DOCUMENT_BYTES_MAX / MIB));
    put_bytes(body, bytes, size);
    return 0;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *arg)
{
    struct http_transfer *transfer = arg;

    transfer->heard_ms = clock_now_ms();
    transfer->stopped_by = take_body(transfer, bytes, one * size);
    return transfer->stopped_by == 0 ? size : size + 1; /* any other count ends the transfer */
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

static int judge(struct http_transfer *transfer, CURLcode code)
{
    struct http_exchange *exchange = transfer->exchange;
    struct http_reply *reply = &exchange->reply;

    if (transfer->stopped_by < 0)
        return transfer->stopped_by;
    if (code != CURLE_OK && transfer->stopped_by != HTTP_ENOUGH)
        return error_set(&exchange->error, may_pass(code) ? -EAGAIN : -EIO, "%s",
                         *transfer->cause ? transfer->cause : curl_easy_strerror(code));
    int rc = accept_once(transfer);
    if (rc < 0)
        return rc;

    put_u8(&reply->body, '\0');
    if (reply->body.failed)
        return error_no_memory(&exchange->error);
    reply->body.size--;
    if (means_later(reply->status)) {
        http_reply_refusal(reply, &exchange->error);
        return exchange->error.code = -EAGAIN;
    }
    if (curl_easy_getinfo(transfer->easy, CURLINFO_EFFECTIVE_URL, &reply->url) != CURLE_OK)
        reply->url = "";
    return exchange->hooks->conclude(exchange);
}

static void recycle(struct http_transfer *transfer)
{
    curl_slist_free_all(transfer->request.headers);
    writer_free(&transfer->request.url);
    writer_free(&transfer->exchange->reply.body);
    transfer->exchange->reply.url = NULL;
    SLIST_INSERT_HEAD(&transfer->multi->idle, transfer, idle_link);
}

void http_transfer_abandon(struct http_transfer *transfer)
{
    curl_multi_remove_handle(transfer->multi->curl, transfer->easy);
    recycle(transfer);
}

static void drive(struct http_multi *multi, curl_socket_t socket, int events)
{
    int count;

    curl_multi_socket_action(multi->curl, socket, events, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(multi->curl, &count));) {
        char *private = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &private);
        struct http_transfer *transfer = (struct http_transfer *)private;
        struct http_exchange *exchange = transfer->exchange;
        int verdict = judge(transfer, message->data.result);
        http_transfer_abandon(transfer);
        multi->ended(exchange, verdict);
    }
}

static void on_socket_ready(evutil_socket_t socket, short what, void *multi)
{
    drive(multi, socket,
          (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static void on_timer(evutil_socket_t none, short what, void *multi)
{
    drive(multi, CURL_SOCKET_TIMEOUT, 0);
}

/* Out of memory, the socket goes unwatched and its transfer times out. */
static int watch_socket(CURL *easy, curl_socket_t socket, int what, void *arg, void *old_event)
{
    struct http_multi *multi = arg;
    struct event *event = NULL;

    if (old_event)
        event_free(old_event);
    if (what != CURL_POLL_REMOVE) {
        int events = (what & CURL_POLL_IN ? EV_READ : 0) | (what & CURL_POLL_OUT ? EV_WRITE : 0);
        event =
            event_new(multi->base, socket, (short)(events | EV_PERSIST), on_socket_ready, multi);
        if (event)
            event_add(event, NULL);
    }
    curl_multi_assign(multi->curl, socket, event);
    return 0;
}

static int set_timer(CURLM *curl, long delay_ms, void *arg)
{
    struct http_multi *multi = arg;
    struct timeval delay = timeval_from_ms(MAX(delay_ms, 0L));

    return delay_ms < 0 ? event_del(multi->timer) : event_add(multi->timer, &delay);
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
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_MAXREDIRS, REDIRECTS_MAX);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "warmfs/" WARMFS_VERSION);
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
        return transfer;
    }
    transfer = calloc(1, sizeof *transfer);
    if (!transfer)
        return NULL;
    transfer->easy = curl_easy_init();
    if (!transfer->easy) {
        free(transfer);
        return NULL;
    }
    configure(transfer);
    return transfer;
}

static int send_request(struct http_transfer *transfer)
{
    struct http_exchange *exchange = transfer->exchange;
    struct http_request *request = &transfer->request;
    CURL *easy = transfer->easy;

    int rc = exchange->hooks->prepare(exchange, request);
    if (rc < 0)
        return rc;
    http_add_header(request, "Accept-Encoding: identity");
    put_u8(&request->url, '\0');
    if (request->failed || request->url.failed ||
        curl_easy_setopt(easy, CURLOPT_URL, (char *)request->url.data) != CURLE_OK)
        return error_no_memory(&exchange->error);
    curl_easy_setopt(easy, request->head_only ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(easy, CURLOPT_FOLLOWLOCATION, (long)request->follow_redirects);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, request->headers);
    CURLMcode code = curl_multi_add_handle(transfer->multi->curl, easy);
    if (code != CURLM_OK)
        return error_set(&exchange->error, -EIO, "libcurl: %s", curl_multi_strerror(code));
    return 0;
}

int http_transfer_begin(struct http_multi *multi, struct http_exchange *exchange,
                        struct http_transfer **out)
{
    struct http_transfer *transfer = take_transfer(multi);

    if (!transfer)
        return error_no_memory(&exchange->error);
    *transfer = (struct http_transfer){
        .multi = multi, .easy = transfer->easy, .exchange = exchange, .heard_ms = clock_now_ms()};
    exchange->reply = (struct http_reply){0};
    int rc = send_request(transfer);
    if (rc < 0)
        recycle(transfer);
    else
        *out = transfer;
    return rc;
}

int64_t http_transfer_heard_ms(const struct http_transfer *transfer)
{
    return transfer->heard_ms;
}

int64_t http_multi_served_ms(const struct http_multi *multi)
{
    return multi->served_ms;
}

static void set_up_curl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT); /* on failure, curl_multi_init() fails too */
}

int http_multi_create(struct loop *loop, unsigned connections, http_ended_fn *ended,
                      struct http_multi **out, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct http_multi *multi = calloc(1, sizeof *multi);

    if (!multi)
        return error_no_memory(err);
    pthread_once(&once, set_up_curl);
    multi->base = loop_base(loop);
    multi->ended = ended;
    multi->timer = evtimer_new(multi->base, on_timer, multi);
    multi->curl = curl_multi_init();
    if (!multi->timer || !multi->curl) {
        http_multi_destroy(multi);
        return error_no_memory(err);
    }
    curl_multi_setopt(multi->curl, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(multi->curl, CURLMOPT_SOCKETDATA, multi);
    curl_multi_setopt(multi->curl, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(multi->curl, CURLMOPT_TIMERDATA, multi);
    curl_multi_setopt(multi->curl, CURLMOPT_MAXCONNECTS, (long)connections);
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
    curl_multi_cleanup(multi->curl);
    if (multi->timer)
        event_free(multi->timer);
    free(multi);
}
