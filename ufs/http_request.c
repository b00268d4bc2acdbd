/* Builds the head of an HTTP request. */
#include <curl/curl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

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
