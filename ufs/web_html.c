/*
 * Reads an HTML index page as a stream. Only links count: the text that is shown is cut short and
 * its sizes are rounded. But the text on both sides of a link changes when the file does, if it
 * holds the file's time, so its hash is the item's clue.
 */
#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <libxml/HTMLparser.h>
#include <string.h>
#include <xxhash.h>

#include "base/text.h"
#include "ufs/url.h"
#include "ufs/web_index.h"

#define DEPTH_MAX 65536
#define ENDING_BYTES_MAX (4 * KIB)

/* The text between two links. */
struct gap {
    uint64_t hash;
    bool has_time;
    char last[3];
};

struct page {
    htmlParserCtxt *parser;
    struct web_index *index;
    struct error *err;
    CURLU *base;
    char *folder; /* a decoded URL without its last slash */
    unsigned depth;
    unsigned label_depth;     /* of the element whose text may be a name, or 0 */
    struct gap before, after; /* the latest link */
    bool is_item;             /* that link is the index's last item */
};

/* A bad link is passed over. One that is lost for want of memory would hide a file. */
static bool is_url(struct page *page, CURLUcode code)
{
    if (code == CURLUE_OUT_OF_MEMORY) {
        error_no_memory(page->err);
        xmlStopParser(page->parser);
    }
    return code == CURLUE_OK;
}

static bool follow(struct page *page, CURLU *url, const char *link)
{
    return is_url(page, url ? curl_url_set(url, CURLUPART_URL, link, CURLU_ALLOW_SPACE)
                            : CURLUE_OUT_OF_MEMORY);
}

/* `link` as a whole URL without a fragment, for curl_free(); NULL if it is none. */
static char *resolve(struct page *page, const char *link)
{
    CURLU *url = curl_url_dup(page->base);
    char *text = NULL;

    if (follow(page, url, link) && is_url(page, curl_url_set(url, CURLUPART_FRAGMENT, NULL, 0)))
        is_url(page, curl_url_get(url, CURLUPART_URL, &text, CURLU_NO_DEFAULT_PORT));
    curl_url_cleanup(url);
    return text;
}

/* Adds `url` if it leads to a direct child of `folder`, a decoded URL without its last slash. */
static int add_link(struct web_index *index, const char *folder, char *url, struct error *err)
{
    struct web_item item = {.size = HTTP_UNKNOWN, .modified_s = HTTP_UNKNOWN};
    size_t length = strlen(url);

    if (strchr(url, '?'))
        return 0;
    item.is_directory = url[length - 1] == '/';
    if (item.is_directory)
        url[length - 1] = '\0';
    char *name = strrchr(url, '/');
    if (!name)
        return 0;
    *name++ = '\0';
    if (!url_decode(url, false) || strcmp(url, folder) != 0 || !url_decode(name, false))
        return 0;
    return web_index_add(index, name, item, err);
}

static void end_link(struct page *page)
{
    const uint64_t hashes[] = {page->before.hash, page->after.hash};

    if (page->is_item && (page->before.has_time || page->after.has_time))
        page->index->items[page->index->count - 1].clue = XXH3_64bits(hashes, sizeof hashes) | 1;
    page->before = page->after;
    page->after = (struct gap){0};
}

static void take_link(struct page *page, const char *link)
{
    char *url = *link && *link != '#' ? resolve(page, link) : NULL;
    size_t count = page->index->count;

    end_link(page);
    if (url && add_link(page->index, page->folder, url, page->err) < 0)
        xmlStopParser(page->parser);
    page->is_item = page->index->count > count;
    curl_free(url);
}

static const char *href_of(const xmlChar **attributes)
{
    for (; attributes && attributes[0]; attributes += 2)
        if (strcmp((const char *)attributes[0], "href") == 0)
            return (const char *)attributes[1];
    return NULL;
}

/* A name may look like a time, and never changes. */
static bool holds_label(const char *element)
{
    return strcmp(element, "a") == 0 || strcmp(element, "title") == 0 || strcmp(element, "h1") == 0;
}

static void on_start(void *arg, const xmlChar *name, const xmlChar **attributes)
{
    struct page *page = ((htmlParserCtxt *)arg)->_private;
    const char *link = href_of(attributes);

    page->depth++;
    if (!page->label_depth && holds_label((const char *)name))
        page->label_depth = page->depth;
    if (page->depth > DEPTH_MAX) {
        error_set(page->err, -EIO, "the index page nests more than %d elements", DEPTH_MAX);
        xmlStopParser(page->parser);
    } else if (link && strcmp((const char *)name, "a") == 0) {
        take_link(page, link);
    } else if (link && strcmp((const char *)name, "base") == 0) {
        follow(page, page->base, link);
    }
}

static void on_end(void *arg, const xmlChar *name)
{
    struct page *page = ((htmlParserCtxt *)arg)->_private;

    if (page->depth == page->label_depth)
        page->label_depth = 0;
    page->depth -= page->depth > 0;
}

/* Byte by byte, since the parser may split the same text in other places next time. */
static void on_text(void *arg, const xmlChar *text, int length)
{
    struct page *page = ((htmlParserCtxt *)arg)->_private;
    struct gap *gap = &page->after;

    for (int i = 0; i < length && !page->label_depth; i++) {
        gap->hash = (gap->hash + text[i] + 1) * UINT64_C(0x9e3779b97f4a7c15);
        gap->hash ^= gap->hash >> 32;
        gap->has_time |= isdigit((unsigned char)gap->last[0]) && gap->last[1] == ':' &&
                         isdigit((unsigned char)gap->last[2]) && isdigit(text[i]);
        memmove(gap->last, gap->last + 1, 2);
        gap->last[2] = (char)text[i];
    }
}

static void parse(struct page *page, const struct writer *body)
{
    int options = HTML_PARSE_RECOVER | HTML_PARSE_NONET | HTML_PARSE_NOERROR |
                  HTML_PARSE_NOWARNING | HTML_PARSE_IGNORE_ENC | XML_PARSE_HUGE;
    const char *text = (const char *)body->data;

    *strrchr(page->folder, '/') = '\0';
    url_decode(page->folder, false);
    *page->parser->sax =
        (htmlSAXHandler){.startElement = on_start, .endElement = on_end, .characters = on_text};
    page->parser->_private = page;
    /* Servers show names as raw bytes. Read as UTF-8, a bad one would end the parse early. */
    xmlFreeDoc(htmlCtxtReadMemory(page->parser, text, (int)body->size, NULL,
                                  text_is_utf8(text) ? "UTF-8" : "ISO-8859-1", options));
    end_link(page);
    if (page->parser->errNo == XML_ERR_NO_MEMORY)
        error_no_memory(page->err);
}

/* HTML may leave these out, but nothing else can show that an unframed page is whole. */
static bool has_ending(const struct writer *body)
{
    const char *tail = (const char *)body->data + body->size - MIN(body->size, ENDING_BYTES_MAX);

    return strcasestr(tail, "</html>") || strcasestr(tail, "</body>");
}

int web_html_read(const struct http_reply *reply, struct web_index *index, struct error *err)
{
    struct page page = {htmlNewParserCtxt(), index, err, curl_url()};

    err->code = 0;
    if (page.parser && follow(&page, page.base, reply->url))
        page.folder = resolve(&page, "x");
    if (reply->body.size == 0)
        error_set(err, -EIO, "the index page is empty");
    else if (http_reply_is_unframed(reply) && !has_ending(&reply->body))
        error_set(err, -EAGAIN, "the index page has no length and no </html>, so it may be cut");
    else if (!page.parser || !page.folder)
        error_no_memory(err);
    else
        parse(&page, &reply->body);
    curl_free(page.folder);
    curl_url_cleanup(page.base);
    htmlFreeParserCtxt(page.parser);
    return err->code;
}
