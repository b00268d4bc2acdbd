#include "bench/origin/reply.h"

#include <ctype.h>
#include <event2/http.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/path.h"
#include "base/text.h"
#include "bench/origin/listing.h"

/* A field that was not sent is NULL. */
struct request {
    const char *method;
    const char *target; /* without its query */
    const char *query;
    const char *range;
    const char *if_match;
    const char *if_none_match;
    const char *if_range;
    bool has_body;
    bool last;
};

enum range { RANGE_IGNORED, RANGE_GOOD, RANGE_OUTSIDE };

static void note_field(struct request *request, const char *name, const char *value)
{
    if (strcasecmp(name, "Range") == 0)
        request->range = value;
    else if (strcasecmp(name, "If-Match") == 0)
        request->if_match = value;
    else if (strcasecmp(name, "If-None-Match") == 0)
        request->if_none_match = value;
    else if (strcasecmp(name, "If-Range") == 0)
        request->if_range = value;
    else if (strcasecmp(name, "Connection") == 0)
        request->last |= strcasestr(value, "close") != NULL;
    else if (strcasecmp(name, "Content-Length") == 0)
        request->has_body |= strcmp(value, "0") != 0;
    else if (strcasecmp(name, "Transfer-Encoding") == 0)
        request->has_body = true;
}

static bool parse_request(char *text, struct request *request)
{
    char *line = strsep(&text, "\n");

    *request = (struct request){.method = strsep(&line, " ")};
    char *target = strsep(&line, " ");
    if (!line || *target != '/' || !text_starts_with(line, "HTTP/1."))
        return false;
    request->target = strsep(&target, "?");
    request->query = target ? target : "";
    request->last = text_starts_with(line, "HTTP/1.0");
    while ((line = strsep(&text, "\n"))) {
        const char *name = strsep(&line, ":");

        if (!line)
            return false;
        note_field(request, name, text_trim(line));
    }
    return true;
}

static PRINTF_LIKE(2) void add_line(struct origin_reply *reply, const char *format, ...)
{
    va_list args;

    /* Only Location repeats any of the request, so the head always has room. */
    va_start(args, format);
    reply->head_size += (size_t)vsnprintf(reply->head + reply->head_size,
                                          sizeof reply->head - reply->head_size, format, args);
    va_end(args);
    reply->head[reply->head_size++] = '\r';
    reply->head[reply->head_size++] = '\n';
}

static void set_status(struct origin_reply *reply, const char *status, uint64_t length)
{
    reply->length = length;
    add_line(reply, "HTTP/1.1 %s", status);
    add_line(reply, "Content-Length: %" PRIu64, length);
}

/* Whether a list of entity tags holds `tag`. */
static bool tag_listed(const char *list, const char *tag, bool weak_too)
{
    const char *found = strstr(list, tag);

    if (strcmp(list, "*") == 0)
        return true;
    return found && (weak_too || found == list || found[-1] != '/');
}

static bool take_number(const char **text, uint64_t *number)
{
    char *end;

    if (!isdigit((unsigned char)**text))
        return false;
    *number = strtoull(*text, &end, 10);
    *text = end;
    return true;
}

/* A server may ignore any Range, and this one does unless it is a single well-formed one. */
static enum range parse_range(const char *text, uint64_t size, uint64_t *first, uint64_t *last)
{
    if (!text || strncasecmp(text, "bytes=", 6) != 0)
        return RANGE_IGNORED;
    text += 6;

    bool has_first = take_number(&text, first);
    if (*text++ != '-')
        return RANGE_IGNORED;
    bool has_last = take_number(&text, last);
    if (*text || (!has_first && !has_last) || (has_first && has_last && *last < *first))
        return RANGE_IGNORED;
    if (!has_first)
        *first = size - MIN(*last, size);
    if (*first >= size)
        return RANGE_OUTSIDE;
    *last = has_first && has_last ? MIN(*last, size - 1) : size - 1;
    return RANGE_GOOD;
}

static void reply_with_file(const struct request *request, struct origin_reply *reply)
{
    const uint64_t size = reply->file.size;
    enum range range = RANGE_IGNORED;
    uint64_t first = 0;
    uint64_t last = 0;
    char tag[ORIGIN_TAG_BYTES];

    reply->kind = ORIGIN_GET;
    origin_tag(tag, &reply->file);
    if (strcmp(request->method, "GET") == 0 &&
        (!request->if_range || strcmp(request->if_range, tag) == 0 ||
         strcmp(request->if_range, ORIGIN_MODIFIED) == 0))
        range = parse_range(request->range, size, &first, &last);

    if (request->if_match && !tag_listed(request->if_match, tag, false)) {
        set_status(reply, "412 Precondition Failed", 0);
    } else if (request->if_none_match && tag_listed(request->if_none_match, tag, true)) {
        add_line(reply, "HTTP/1.1 304 Not Modified");
    } else if (range == RANGE_OUTSIDE) {
        set_status(reply, "416 Range Not Satisfiable", 0);
        add_line(reply, "Content-Range: bytes */%" PRIu64, size);
    } else if (range == RANGE_GOOD) {
        reply->offset = first;
        set_status(reply, "206 Partial Content", last - first + 1);
        add_line(reply, "Content-Range: bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, first, last, size);
    } else {
        set_status(reply, "200 OK", size);
    }
    add_line(reply, "Content-Type: application/octet-stream");
    add_line(reply, "Accept-Ranges: bytes");
    add_line(reply, "ETag: %s", tag);
    add_line(reply, "Last-Modified: " ORIGIN_MODIFIED);
}

/* Takes a document from listing.h. */
static void reply_with_listing(char *text, const char *type, struct origin_reply *reply)
{
    reply->kind = ORIGIN_LIST;
    reply->index = text;
    if (!text) {
        set_status(reply, "503 Service Unavailable", 0);
        return;
    }
    set_status(reply, "200 OK", strlen(text));
    add_line(reply, "Content-Type: %s", type);
}

static void reply_as_bucket(const struct dataset *dataset, const struct request *request,
                            const char *key, struct origin_reply *reply)
{
    if (*key == '\0')
        reply_with_listing(origin_list_s3(dataset, request->query), "application/xml", reply);
    else if (dataset_find(dataset, key, &reply->file) && reply->file.level == DATASET_FILE &&
             key[strlen(key) - 1] != '/')
        reply_with_file(request, reply);
    else
        set_status(reply, "404 Not Found", 0);
}

static void reply_with_target(const struct dataset *dataset, const struct request *request,
                              struct origin_reply *reply)
{
    size_t length = 0;
    char *path = evhttp_uridecode(request->target, false, &length);
    bool has_slash = path && path[length - 1] == '/';

    if (!path) {
        set_status(reply, "503 Service Unavailable", 0);
    } else if (path_below(ORIGIN_BUCKET, path + 1)) {
        reply_as_bucket(dataset, request, path_below(ORIGIN_BUCKET, path + 1), reply);
    } else if (strlen(path) != length || !dataset_find(dataset, path + 1, &reply->file) ||
               (reply->file.level == DATASET_FILE && has_slash)) {
        set_status(reply, "404 Not Found", 0);
    } else if (reply->file.level == DATASET_FILE) {
        reply_with_file(request, reply);
    } else if (has_slash) {
        reply_with_listing(origin_list_json(dataset, &reply->file), "application/json", reply);
    } else {
        set_status(reply, "301 Moved Permanently", 0);
        add_line(reply, "Location: %s/", path);
    }
    free(path);
}

void origin_reply_to(const struct dataset *dataset, char *text, struct origin_reply *reply)
{
    struct request request;
    bool understood = parse_request(text, &request);
    bool head_only = strcmp(request.method, "HEAD") == 0;
    time_t now = time(NULL);
    struct tm utc;
    char date[32];

    *reply = (struct origin_reply){.kind = ORIGIN_OTHER,
                                   .last = request.last || request.has_body || !understood};
    if (!understood) {
        set_status(reply, "400 Bad Request", 0);
    } else if (!dataset) {
        set_status(reply, "503 Service Unavailable", 0);
    } else if (head_only || strcmp(request.method, "GET") == 0) {
        reply_with_target(dataset, &request, reply);
    } else {
        set_status(reply, "405 Method Not Allowed", 0);
        add_line(reply, "Allow: GET, HEAD");
    }
    if (head_only) {
        reply->kind = ORIGIN_HEAD;
        reply->length = 0;
    }
    (void)strftime(date, sizeof date, "%a, %d %b %Y %T GMT", gmtime_r(&now, &utc));
    add_line(reply, "Date: %s", date);
    if (reply->last)
        add_line(reply, "Connection: close");
    add_line(reply, "%s", "");
}
