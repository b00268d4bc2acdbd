/* Reads the head of an HTTP reply, and words a refusal. */
#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "ufs/http.h"

/* Reads digits, and moves past them. */
static int64_t take_number(const char **text)
{
    char *end;

    if (!isdigit((unsigned char)**text))
        return HTTP_UNKNOWN;
    errno = 0;
    long long number = strtoll(*text, &end, 10);
    *text = end;
    return errno ? HTTP_UNKNOWN : number;
}

static int64_t whole_number(const char *text)
{
    int64_t number = take_number(&text);

    return *text ? HTTP_UNKNOWN : number;
}

/* "bytes FIRST-LAST/TOTAL", where TOTAL may be a star. */
static void read_range(struct http_reply *reply, const char *text)
{
    if (strncasecmp(text, "bytes ", 6) != 0)
        return;
    text += 6;
    if (text_starts_with(text, "*/")) /* of a 416 */
        reply->range_total = whole_number(text + 2);
    int64_t first = take_number(&text);
    if (*text++ != '-')
        return;
    int64_t last = take_number(&text);
    if (*text++ != '/' || first < 0 || last < first)
        return;
    reply->range_first = first;
    reply->range_last = last;
    reply->range_total = whole_number(text);
}

bool http_etag_strip(char *out, size_t size, const char *tag)
{
    if (text_starts_with(tag, "W/"))
        tag += 2;
    size_t length = strlen(tag);
    if (length >= 2 && tag[0] == '"' && tag[length - 1] == '"') {
        tag++;
        length -= 2;
    }
    bool usable = length < size;
    for (size_t i = 0; i < length; i++) /* it goes back out in a header */
        usable = usable && !iscntrl((unsigned char)tag[i]);
    (void)snprintf(out, size, "%.*s", usable ? (int)length : 0, tag);
    return usable;
}

static void read_field(struct http_reply *reply, const char *name, const char *value)
{
    if (strcasecmp(name, "Content-Length") == 0) {
        reply->content_length = reply->chunked ? HTTP_UNKNOWN : whole_number(value);
    } else if (strcasecmp(name, "Content-Range") == 0) {
        read_range(reply, value);
    } else if (strcasecmp(name, "ETag") == 0) {
        reply->etag_is_weak = text_starts_with(value, "W/");
        http_etag_strip(reply->etag, sizeof reply->etag, value);
    } else if (strcasecmp(name, "Last-Modified") == 0) {
        reply->modified_s = curl_getdate(value, NULL);
    } else if (strcasecmp(name, "Date") == 0) {
        reply->date_s = curl_getdate(value, NULL);
    } else if (strcasecmp(name, "Server") == 0) {
        reply->is_from_python = text_starts_with(value, "SimpleHTTP/");
    } else if (strcasecmp(name, "Age") == 0) {
        reply->age_s = whole_number(value);
    } else if (strcasecmp(name, "Transfer-Encoding") == 0) {
        reply->chunked = true;
        reply->content_length = HTTP_UNKNOWN;
    } else if (strcasecmp(name, "Warning") == 0) {
        reply->transformed |= text_starts_with(value, "214");
    } else if (strcasecmp(name, "x-goog-stored-content-encoding") == 0) {
        reply->stored_gzipped = strcasecmp(value, "gzip") == 0;
    } else if (strcasecmp(name, "Retry-After") == 0) {
        time_t date = curl_getdate(value, NULL);
        reply->retry_after_s =
            isdigit((unsigned char)*value) || date < 0 ? whole_number(value) : date - time(NULL);
    } else if (strcasecmp(name, "Content-Encoding") == 0) {
        reply->encoded |= *value && strcasecmp(value, "identity") != 0;
    } else if (strcasecmp(name, "Content-Type") == 0) {
        (void)snprintf(reply->content_type, sizeof reply->content_type, "%s", value);
    } else if (strcasecmp(name, "x-amz-bucket-region") == 0) {
        (void)snprintf(reply->bucket_region, sizeof reply->bucket_region, "%s", value);
    }
}

void http_reply_read_line(struct http_reply *reply, const char *line, size_t length)
{
    char text[512]; /* every field of interest fits */

    (void)snprintf(text, sizeof text, "%.*s", (int)MIN(length, sizeof text), line);
    if (text_starts_with(text, "HTTP/")) {
        const char *status = text + strcspn(text, " ");
        status += strspn(status, " ");
        writer_free(&reply->body);
        *reply = (struct http_reply){.status = take_number(&status),
                                     .content_length = HTTP_UNKNOWN,
                                     .range_first = HTTP_UNKNOWN,
                                     .range_last = HTTP_UNKNOWN,
                                     .range_total = HTTP_UNKNOWN,
                                     .modified_s = HTTP_UNKNOWN,
                                     .date_s = HTTP_UNKNOWN,
                                     .age_s = HTTP_UNKNOWN,
                                     .retry_after_s = HTTP_UNKNOWN};
        return;
    }
    char *colon = strchr(text, ':');
    if (colon && length < sizeof text) {
        *colon = '\0';
        read_field(reply, text, text_trim(colon + 1));
    }
}

bool http_reply_is_unframed(const struct http_reply *reply)
{
    return reply->content_length == HTTP_UNKNOWN && !reply->chunked;
}

int http_reply_refusal(const struct http_reply *reply, struct error *err)
{
    static const char opening[] = "<Code>";
    int code = -EIO;

    if (reply->status == 404 || reply->status == 410)
        code = -ENOENT;
    else if (reply->status == 401 || reply->status == 403)
        code = -EACCES;

    /* Only the code is quoted: the rest of an S3 error can echo the request's token. */
    const char *name = reply->body.size ? strstr((const char *)reply->body.data, opening) : NULL;
    if (!name)
        return error_set(err, code, "HTTP %ld", reply->status);
    name += strlen(opening);
    return error_set(err, code, "HTTP %ld %.*s", reply->status, (int)MIN(strcspn(name, "<"), 64U),
                     name);
}
