/* What a web server answers: heads, index pages, and whole listings and reads. And URLs. */
#include <stdlib.h>

#include "tests/fuzz/support/script.h"
#include "ufs/url.h"
#include "ufs/web_index.h"

#define FOLDER_URL "http://127.0.0.1:9/top/"

static struct sources sources;

static bool try_head(struct input input)
{
    struct reader text = reader_over(input.bytes, input.size);
    struct http_reply reply = {0};
    struct error err;

    script_read_head(&text, &reply);
    require(reply.content_length >= HTTP_UNKNOWN && reply.range_total >= HTTP_UNKNOWN);
    require(reply.range_first >= HTTP_UNKNOWN && reply.range_first <= reply.range_last);
    require(!reply.chunked || reply.content_length == HTTP_UNKNOWN);
    require(fits_header(reply.etag));
    put_bytes(&reply.body, text.next, text.left);
    put_u8(&reply.body, '\0');
    reply.body.size--;
    require(!succeeded(http_reply_refusal(&reply, &err), &err));
    require(err.code != -ENOENT || reply.status / 100 == 4);
    writer_free(&reply.body);
    return reply.status == 206;
}

static int parse_index(const void *body, size_t size, const char *type, struct web_index *index)
{
    struct http_reply reply = {200, (int64_t)size, .url = FOLDER_URL};
    struct error err;

    reply.body = (struct writer){calloc(1, size + 1), size};
    memcpy(reply.body.data, body, size);
    (void)snprintf(reply.content_type, sizeof reply.content_type, "%s", type);
    int rc = web_index_parse(&reply, index, &err);
    require(rc != -ENOMEM);
    for (size_t i = 0; succeeded(rc, &err) && i < index->count; i++) {
        require(i == 0 || strcmp(index->items[i - 1].name, index->items[i].name) < 0);
        require(index->items[i].size >= HTTP_UNKNOWN);
    }
    free(reply.body.data);
    return rc;
}

static bool has_entries(struct input input, const char *type)
{
    struct web_index index;

    bool has_any = parse_index(input.bytes, input.size, type, &index) == 0 && index.count > 0;
    web_index_free(&index);
    return has_any;
}

static bool try_html(struct input input)
{
    return has_entries(input, "text/html");
}

static bool try_json(struct input input)
{
    return has_entries(input, "application/json");
}

/* Any name comes back as it was from a link to it. */
static bool try_name(struct input input)
{
    struct writer page = {0};
    struct web_index index;

    if (!path_name_is_valid(input.text))
        return false;
    url_put(&page, "<a href=\"");
    url_put_encoded(&page, input.text, "");
    url_put(&page, "\">");
    require(parse_index(page.data, page.size, "text/html", &index) == 0);
    require(index.count == 1 && same(index.items->name, input.text));
    web_index_free(&index);
    writer_free(&page);
    return true;
}

static bool try_url(struct input input)
{
    struct web_address address, again;
    char name[NAME_LENGTH_MAX + 1];
    struct error err;

    url_last_name(input.text, name);
    if (!succeeded(url_parse(input.text, &address, &err), &err))
        return false;
    require(!strchr(address.origin, '@') && fits_header(address.origin));
    require(url_parse(address.origin, &again, &err) == 0);
    require(same(again.origin, address.origin) && !*again.rest);
    return true;
}

static bool try_listing(struct input input)
{
    return script_list(sources.items, input);
}

static bool try_read(struct input input)
{
    return script_read(sources.items, input);
}

fuzz_part *const fuzz_parts[] = {try_head, try_html,    try_json, try_name,
                                 try_url,  try_listing, try_read, NULL};

#define OK "HTTP/1.1 200 OK\r\n"
#define DATE "Fri, 24 May 2013 00:00:00 GMT"
#define HTML "<a href=a>a</a> 24-May-2013 00:00 1K\n<a href='d%20e/'>d</a></html>"
#define JSON                                                                   \
    "[{\"name\":\"a\",\"type\":\"file\",\"mtime\":\"" DATE "\",\"size\":100}," \
    "{\"name\":\"d\xe9\",\"type\":\"directory\"}]"
#define HTML_REPLY OK "\r\n" HTML "\f"
#define JSON_REPLY OK "Content-Type: application/json\r\n\r\n" JSON "\f"
#define HEAD_OF_A OK "ETag: \"v1\"\r\nLast-Modified: " DATE "\r\nContent-Length: 100\r\n\r\n"
#define CHUNKED_A \
    OK "ETag: \"v1\"\r\nTransfer-Encoding: chunked\r\n\r\n" FIFTY_BYTES FIFTY_BYTES "\f"
#define RANGE(range) \
    "HTTP/1.1 206\r\nETag: \"v1\"\r\nContent-Range: bytes " range "/100\r\n\r\n" FIFTY_BYTES "\f"

void fuzz_sow(void)
{
    struct error err;

    require(sources_add(&sources, NULL, FOLDER_URL, NULL, &err) == 0);
    seed_text(try_head, "HTTP/1.1 206 Partial Content\r\nContent-Range: bytes 0-9/100\r\n"
                        "Content-Length: 10\r\nETag: W/\"v1\"\r\nDate: " DATE "\r\nAge: 5\r\n"
                        "Retry-After: 2\r\nContent-Encoding: gzip\r\nWarning: 214 -\r\n"
                        "Transfer-Encoding: chunked\r\nServer: SimpleHTTP/0.6\r\n"
                        "x-goog-stored-content-encoding: gzip\r\nx-amz-bucket-region: a\r\n"
                        "\r\n<Code>NoSuchKey</Code>");
    seed_text(try_html, HTML);
    seed_text(try_html, "<html><title>12:00</title><base href=\"/top/\"><h1>x</h1><table><tr><td>"
                        "<a href=\"../\">..</a><a href=\"?C=N\">n</a><a href=\"./\xe9&amp;#f\">"
                        "<a href=\"" FOLDER_URL "b\"><a href=b/></table></body>");
    seed_text(try_json, JSON);
    seed_text(try_name, "a b%41#?:\xff");
    seed_text(try_url, "HTTPS://Example.com:443/a%20b/?q#f");
    seed_text(try_url, "http://[::1]:8080");
    seed_text(try_listing, HTML_REPLY HTML_REPLY HEAD_OF_A "\f" HEAD_OF_A);
    seed_text(try_listing, JSON_REPLY JSON_REPLY "HTTP/1.1 405\r\n\r\n\f" RANGE("0-0"));
    seed_text(try_listing, JSON_REPLY JSON_REPLY CHUNKED_A CHUNKED_A CHUNKED_A);
    seed_text(try_read, HTML_REPLY RANGE("20-69") HEAD_OF_A FIFTY_BYTES "\f" RANGE("50-99"));
    seed_text(try_read, HTML_REPLY CHUNKED_A CHUNKED_A CHUNKED_A CHUNKED_A CHUNKED_A CHUNKED_A);
}
