#include "ufs/credentials_call.h"

#include <curl/curl.h>
#include <string.h>

#include "base/clock.h"
#include "ufs/aws_xml.h"
#include "ufs/http_site.h"

#define ATTEMPTS_MAX 3
#define PAUSE_MS 200
#define NEARBY_LIMIT_MS 2000L
#define DISTANT_LIMIT_MS 10000L

static size_t on_body(char *bytes, size_t one, size_t size, void *arg)
{
    struct writer *reply = arg;

    if (reply->size + size > CALL_REPLY_BYTES_MAX)
        return 0;
    put_bytes(reply, bytes, one * size);
    return size;
}

static int on_progress(void *arg, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    const struct provider_context *context = arg;

    return context->stopping;
}

static void configure(CURL *easy, struct call *call, const struct provider_context *context)
{
    http_configure(easy, call->is_nearby ? "" : context->site->proxy, context->site->ca_bundle);
    curl_easy_setopt(easy, CURLOPT_URL, call->request.url.data);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, call->method);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, call->request.headers);
    if (call->body)
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, call->body);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, &call->reply);
    curl_easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(easy, CURLOPT_XFERINFODATA, context);
    curl_easy_setopt(easy, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS,
                     call->is_nearby ? NEARBY_LIMIT_MS : DISTANT_LIMIT_MS);
}

static void erase(struct writer *reply)
{
    if (reply->data)
        explicit_bzero(reply->data, reply->size);
    writer_free(reply);
}

static int code_of(long status, const char *name)
{
    if (status == 408 || status == 429 || status >= 500 || strcmp(name, "Throttling") == 0 ||
        strcmp(name, "IDPCommunicationError") == 0)
        return -EAGAIN;
    return status == 400 || status == 401 || status == 403 || status == 404 ? -EACCES : -EIO;
}

/* Of a refusal only the code is quoted, because its message can echo a token. */
static int attempt(CURL *easy, struct call *call, struct error *err)
{
    char name[64];

    erase(&call->reply);
    CURLcode code = curl_easy_perform(easy);
    if (code == CURLE_WRITE_ERROR)
        return error_set(err, -EIO, "its answer is over %d KiB", (int)(CALL_REPLY_BYTES_MAX / KIB));
    if (code != CURLE_OK) {
        bool was_cut = code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR ||
                       code == CURLE_SEND_ERROR || code == CURLE_PARTIAL_FILE;
        return error_set(err, was_cut ? -EAGAIN : -EIO, "%s", curl_easy_strerror(code));
    }
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &call->status);
    put_u8(&call->reply, '\0');
    if (call->reply.failed)
        return error_no_memory(err);
    call->reply.size--;
    if (call->status == 200)
        return 0;
    xml_field(xml_over(call->reply.data, call->reply.size), "ErrorResponse/Error/Code", name,
              sizeof name);
    return error_set(err, code_of(call->status, name), "HTTP %ld%s%s", call->status,
                     *name ? " " : "", name);
}

int call_make(struct call *call, const struct provider_context *context, struct error *err)
{
    put_u8(&call->request.url, '\0');
    CURL *easy = call->request.failed || call->request.url.failed ? NULL : curl_easy_init();
    if (!easy)
        return error_no_memory(err);
    configure(easy, call, context);
    int rc = attempt(easy, call, err);
    for (int made = 1; rc == -EAGAIN && made < ATTEMPTS_MAX && !context->stopping; made++) {
        clock_sleep_ms(made * PAUSE_MS);
        rc = attempt(easy, call, err);
    }
    curl_easy_cleanup(easy);
    return rc;
}

void call_free(struct call *call)
{
    http_request_free(&call->request);
    erase(&call->reply);
}
