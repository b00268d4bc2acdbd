/* Builds the head of an HTTP request. */
#include <curl/curl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "ufs/http.h"

static bool append(struct curl_slist **list, const char *format, va_list args)
{
    char *line;

    if (vasprintf(&line, format, args) < 0)
        return false;
    struct curl_slist *longer = curl_slist_append(*list, line);
    free(line);
    if (longer)
        *list = longer;
    return longer;
}

void http_add_header(struct http_request *request, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    request->failed |= !append(&request->headers, format, args);
    va_end(args);
}

void http_add_line(struct http_request *request, const char *line)
{
    int length = (int)strcspn(line, ":");
    const char *value = line + length + 1;

    /* To libcurl, "name:" means "do not send it". */
    http_add_header(request, "%.*s%s%s", length, line, *value ? ": " : ";", value);
}

void http_add_credential(struct http_request *request, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    request->failed |= !append(&request->credentials, format, args);
    va_end(args);
}

void http_request_free(struct http_request *request)
{
    curl_slist_free_all(request->headers);
    curl_slist_free_all(request->credentials);
    writer_free(&request->url);
}

static const char *range_of(const struct http_request *request)
{
    for (const struct curl_slist *at = request->headers; at; at = at->next)
        if (text_starts_with(at->data, "Range: "))
            return at->data + strlen("Range:");
    return "";
}

/* A URL's query may be a signature, and its authority may hold a password. */
void http_request_log(const struct http_request *request, long status, int64_t sent_ns)
{
    const char *method = request->head_only ? "HEAD" : "GET";
    const char *url = (const char *)request->url.data;
    const char *host = strstr(url, "://") ? strstr(url, "://") + 3 : url;
    const char *at_sign = memrchr(host, '@', strcspn(host, "/?#"));
    const char *shown = at_sign ? at_sign + 1 : host;
    char outcome[32] = "no reply";

    if (status > 0)
        (void)snprintf(outcome, sizeof outcome, "HTTP %ld", status);
    log_debug("%s %.*s%.*s%s%s: %s after %.1f ms", request->method ? request->method : method,
              (int)(host - url), url, (int)strcspn(shown, "?#"), shown,
              strchr(shown, '?') ? "?..." : "", range_of(request), outcome,
              (double)(clock_now_ns() - sent_ns) / NS_PER_MS);
}
