#include "client/etcd_http.h"

#include <curl/curl.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/clock.h"

#define REPLY_BYTES_MAX (64 * MIB)
#define STOP_CHECK_MS 50

/* gRPC's status codes. */
enum {
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_FAILED_PRECONDITION = 9,
    GRPC_UNAUTHENTICATED = 16,
};

struct exchange {
    CURL *easy; /* NULL while there is none */
    struct curl_slist *headers, *route;
    struct writer received;
    size_t consumed;
    bool ended;
    CURLcode result;
    char cause[CURL_ERROR_SIZE];
};

struct etcd_http {
    const struct finder_config *config;
    CURLM *multi;
    struct exchange call, stream;
    int64_t stream_answer_due_ms;
    char local_host[64];
};

int etcd_http_create(const struct finder_config *config, struct etcd_http **out, struct error *err)
{
    struct etcd_http *http = calloc(1, sizeof *http);

    if (!http || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
        !(http->multi = curl_multi_init())) {
        free(http);
        return error_no_memory(err);
    }
    http->config = config;
    *out = http;
    return 0;
}

static void end_exchange(struct etcd_http *http, struct exchange *exchange)
{
    if (exchange->easy) {
        curl_multi_remove_handle(http->multi, exchange->easy);
        curl_easy_cleanup(exchange->easy);
    }
    curl_slist_free_all(exchange->headers);
    curl_slist_free_all(exchange->route);
    writer_free(&exchange->received);
    *exchange = (struct exchange){0};
}

void etcd_http_close_stream(struct etcd_http *http)
{
    end_exchange(http, &http->stream);
}

void etcd_http_destroy(struct etcd_http *http)
{
    if (!http)
        return;
    etcd_http_close_stream(http);
    curl_multi_cleanup(http->multi);
    free(http);
}

static size_t on_body(char *data, size_t size, size_t count, void *arg)
{
    struct writer *received = arg;

    put_bytes(received, data, count);
    return received->failed || received->size > REPLY_BYTES_MAX ? 0 : count;
}

static bool append(struct curl_slist **list, const char *prefix, const char *text)
{
    char *line;

    if (asprintf(&line, "%s%s", prefix, text) < 0)
        return false;
    struct curl_slist *longer = curl_slist_append(*list, line);
    free(line);
    if (longer)
        *list = longer;
    return longer;
}

static void set_tls(CURL *easy, const struct finder_config *config)
{
    if (config->ca_file) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, config->ca_file);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(easy, CURLOPT_SSLCERT, config->cert_file);
    curl_easy_setopt(easy, CURLOPT_SSLKEY, config->key_file);
    curl_easy_setopt(easy, CURLOPT_KEYPASSWD, ""); /* or OpenSSL asks on the terminal */
    /* Without these caches, each new connection sees the files as they are now. */
    curl_easy_setopt(easy, CURLOPT_SSL_SESSIONID_CACHE, 0L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(easy, CURLOPT_CA_CACHE_TIMEOUT, 0L);
#endif
}

static int begin_exchange(struct etcd_http *http, struct exchange *exchange,
                          const struct etcd_request *request, struct error *err)
{
    char url[MEMBER_NAME_LENGTH_MAX + 64];
    char *body = json_dumps(request->body, JSON_COMPACT);
    CURL *easy = exchange->easy = curl_easy_init();

    (void)snprintf(url, sizeof url, "%s://%s/v3/%s", http->config->tls ? "https" : "http",
                   request->server, request->path);
    /* libcurl is given the address, since giving up on a look-up of its own blocks. And a server
     * that is cut off from its leader is to refuse, not to keep a watch silent. */
    bool ready =
        body && easy && append(&exchange->route, "::", address_format(&request->address).text) &&
        append(&exchange->headers, "Content-Type: ", "application/json") &&
        append(&exchange->headers, "Grpc-Metadata-Hasleader: ", "true") &&
        (!request->token || append(&exchange->headers, "Authorization: ", request->token)) &&
        curl_easy_setopt(easy, CURLOPT_URL, url) == CURLE_OK &&
        curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, body) == CURLE_OK;
    free(body);
    if (!ready)
        return error_no_memory(err);
    curl_easy_setopt(easy, CURLOPT_CONNECT_TO, exchange->route);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, exchange->headers);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, (long)request->new_connection);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "warmfs/" WARMFS_VERSION);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, exchange->cause);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, &exchange->received);
    set_tls(easy, http->config);
    return curl_multi_add_handle(http->multi, easy) == CURLM_OK ? 0 : error_no_memory(err);
}

static void pump(struct etcd_http *http)
{
    int count;

    curl_multi_perform(http->multi, &count);
    for (const CURLMsg *news; (news = curl_multi_info_read(http->multi, &count));) {
        struct exchange *ended = news->easy_handle == http->call.easy ? &http->call : &http->stream;

        ended->ended = true;
        ended->result = news->data.result;
    }
}

static int explain_transfer(const struct etcd_http *http, const struct exchange *exchange,
                            struct error *err)
{
    const CURLcode result = exchange->result;
    const char *cause = *exchange->cause ? exchange->cause : curl_easy_strerror(result);
    const char *hint = http->config->tls ? "does it speak TLS, and accept this host's certificate?"
                                         : "if it speaks TLS, write etcds://";

    if (result == CURLE_PEER_FAILED_VERIFICATION)
        return error_set(err, -EACCES, "its certificate is not trusted (%s); see --etcd-ca-file",
                         cause);
    if (result == CURLE_SSL_CACERT_BADFILE)
        return error_set(err, -EINVAL, "cannot use --etcd-ca-file: %s", cause);
    if (result == CURLE_SSL_CERTPROBLEM)
        return error_set(err, -EINVAL, "cannot use --etcd-cert-file and its key: %s", cause);
    /* Under TLS 1.3 this comes after the handshake, as a failure to read, with no code of its own.
     */
    if (strcasestr(cause, "alert") && (strcasestr(cause, "certificate") || strstr(cause, " ca")))
        return error_set(err, -EACCES,
                         "it wants a client certificate that it trusts (%s); see --etcd-cert-file",
                         cause);
    if (result == CURLE_WRITE_ERROR)
        return error_set(err, -EFBIG, "its reply is too large; give warmfs a prefix of its own");
    if (exchange == &http->call &&
        (result == CURLE_SSL_CONNECT_ERROR || result == CURLE_GOT_NOTHING ||
         result == CURLE_SEND_ERROR || result == CURLE_RECV_ERROR))
        return error_set(err, -EHOSTUNREACH, "%s (%s)", cause, hint);
    return error_set(err, -EHOSTUNREACH, "%s", result == CURLE_OK ? "it ended the watch" : cause);
}

/* A call's error is the reply itself. A stream's is its "error", whose fields vary by version. */
static int explain_refusal(const json_t *reply, struct error *err)
{
    const json_t *inner = json_object_get(reply, "error");
    const json_t *status = json_is_object(inner) ? inner : reply;
    const json_t *code = json_object_get(status, "code");
    const char *text = json_string_value(json_object_get(status, "message"));

    if (!text)
        return 0;
    if (strstr(text, "user name is empty") || strstr(text, "revision of auth store is old"))
        return error_set(err, -EKEYEXPIRED, "%s", text);
    switch (json_integer_value(code ? code : json_object_get(status, "grpc_code"))) {
    case GRPC_UNAUTHENTICATED:
        return error_set(err, -EKEYEXPIRED, "%s", text);
    case GRPC_INVALID_ARGUMENT:
    case GRPC_PERMISSION_DENIED:
        return error_set(err, -EACCES, "%s", text);
    case GRPC_NOT_FOUND:
        return error_set(err, -ENOENT, "%s", text);
    case GRPC_FAILED_PRECONDITION:
        return error_set(err, -ENOTSUP, "%s", text);
    default:
        return error_set(err, -EHOSTUNREACH, "%s", text);
    }
}

/* Streams, of which a lease's renewal is one, wrap each message in "result". */
static int decode(struct exchange *exchange, size_t size, json_t **out, struct error *err)
{
    const char *text = size ? (const char *)exchange->received.data + exchange->consumed : "";
    json_t *reply = json_loadb(text, size, 0, NULL);
    json_t *result = json_object_get(reply, "result");
    long status = 0;

    curl_easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &status);
    int rc = explain_refusal(reply, err);
    if (rc == 0 && (status != 200 || !json_object_get(result ? result : reply, "header")))
        rc = error_set(err, status >= 500 || status == 429 ? -EHOSTUNREACH : -EPROTO,
                       "not a reply of etcd's JSON gateway: HTTP %ld %.*s", status,
                       status == 200 ? 0 : (int)MIN(size, 200), text);
    if (rc == 0)
        *out = json_incref(result ? result : reply);
    json_decref(reply);
    exchange->consumed += size;
    return rc;
}

static int await_call(struct etcd_http *http, const struct etcd_request *request, struct error *err)
{
    const int64_t deadline_ms = clock_now_ms() + request->timeout_ms;

    for (pump(http); !http->call.ended; pump(http)) {
        int64_t left_ms = deadline_ms - clock_now_ms();

        if (http->config->stopping && !request->parting)
            return error_set(err, -ECANCELED, "stopping");
        if (left_ms <= 0)
            return error_set(err, -EHOSTUNREACH, "no answer in %d ms", (int)request->timeout_ms);
        curl_multi_poll(http->multi, NULL, 0, (int)MIN(left_ms, STOP_CHECK_MS), NULL);
    }
    return http->call.result == CURLE_OK ? 0 : explain_transfer(http, &http->call, err);
}

static int make_call(struct etcd_http *http, const struct etcd_request *request, long tls_versions,
                     struct error *err)
{
    end_exchange(http, &http->call);
    int rc = begin_exchange(http, &http->call, request, err);
    if (rc < 0)
        return rc;
    curl_easy_setopt(http->call.easy, CURLOPT_SSLVERSION, tls_versions);
    return await_call(http, request, err);
}

int etcd_http_call(struct etcd_http *http, const struct etcd_request *request, json_t **reply,
                   struct error *err)
{
    struct exchange *call = &http->call;
    const char *local = NULL;
    struct error second;

    int rc = make_call(http, request, CURL_SSLVERSION_TLSv1_2, err);
    /* Under TLS 1.3 a server that refuses our certificate may hang up while the request is being
     * sent, which hides its reason. Under 1.2 the reason comes within the handshake. */
    if (rc == -EHOSTUNREACH && http->config->tls &&
        (call->result == CURLE_SEND_ERROR || call->result == CURLE_RECV_ERROR)) {
        rc = make_call(http, request, CURL_SSLVERSION_TLSv1_2 | CURL_SSLVERSION_MAX_TLSv1_2,
                       &second);
        if (rc < 0 && rc != -EHOSTUNREACH)
            *err = second;
    }
    if (rc == 0)
        rc = decode(call, call->received.size, reply, err);
    if (rc == 0 && curl_easy_getinfo(call->easy, CURLINFO_LOCAL_IP, &local) == CURLE_OK && local &&
        *local)
        (void)snprintf(http->local_host, sizeof http->local_host, "%s", local);
    end_exchange(http, call);
    return rc;
}

const char *etcd_http_local_host(const struct etcd_http *http)
{
    return http->local_host;
}

int etcd_http_open_stream(struct etcd_http *http, const struct etcd_request *request,
                          struct error *err)
{
    etcd_http_close_stream(http);
    http->stream_answer_due_ms = clock_now_ms() + request->timeout_ms;
    return begin_exchange(http, &http->stream, request, err);
}

int etcd_http_read_stream(struct etcd_http *http, json_t **message, struct error *err)
{
    struct exchange *stream = &http->stream;
    struct writer *received = &stream->received;

    *message = NULL;
    pump(http);
    size_t left = received->size - stream->consumed;
    if (left > 0) {
        const uint8_t *start = received->data + stream->consumed;
        const uint8_t *end = memchr(start, '\n', left);

        if (end) {
            http->stream_answer_due_ms = FOREVER_MS;
            return decode(stream, (size_t)(end - start) + 1, message, err);
        }
        memmove(received->data, start, left);
    }
    received->size = left;
    stream->consumed = 0;
    if (stream->ended)
        return explain_transfer(http, stream, err);
    if (clock_now_ms() > http->stream_answer_due_ms)
        return error_set(err, -EHOSTUNREACH, "it does not answer the watch");
    return 0;
}

void etcd_http_wait(struct etcd_http *http, int timeout_ms)
{
    struct curl_waitfd wake = {.fd = http->config->wake_fd, .events = CURL_WAIT_POLLIN};

    /* With no stream nothing pumps between calls, and a timer that is left over would spin. */
    if (!http->stream.easy)
        pump(http);
    curl_multi_poll(http->multi, &wake, 1, timeout_ms, NULL);
}
