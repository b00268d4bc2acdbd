#include "ufs/s3_page.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/text.h"
#include "ufs/aws_xml.h"
#include "ufs/http.h"
#include "ufs/url.h"

#define ROOT "ListBucketResult"

/* What a page says besides its items. An element that is absent has NULL content. */
struct header {
    bool is_encoded;
    struct xml truncated, token, marker;
};

static int broken(struct error *err)
{
    return error_set(err, -EAGAIN, "the listing is not well-formed XML");
}

static bool says(struct xml content, const char *word)
{
    char text[32];

    return xml_copy(content, text, sizeof text) && strcasecmp(text_trim(text), word) == 0;
}

/* The order of elements varies, so the encoding may be declared after the keys. */
static int read_header(struct xml result, struct header *header, struct error *err)
{
    struct xml_element child;
    int found;

    while ((found = xml_next(&result, &child)) > 0) {
        if (xml_is_named(&child, "EncodingType"))
            header->is_encoded = says(child.content, "url");
        else if (xml_is_named(&child, "IsTruncated"))
            header->truncated = child.content;
        else if (xml_is_named(&child, "NextContinuationToken"))
            header->token = child.content;
        else if (xml_is_named(&child, "NextMarker"))
            header->marker = child.content;
    }
    return found < 0 ? broken(err) : 0;
}

/* NULL if out of memory. What is garbled stays as it was listed. */
static char *copy_text(struct xml content, bool is_encoded, bool *is_garbled)
{
    size_t length = (size_t)(content.end - content.at);
    char *text = calloc(1, length + 1);

    *is_garbled =
        text && (!xml_copy(content, text, length + 1) || (is_encoded && !url_decode(text, true)));
    if (*is_garbled)
        memcpy(text, content.at, length);
    return text;
}

static int64_t parse_size(const char *text)
{
    char *end;

    errno = 0;
    long long size = strtoll(text, &end, 10);
    return errno || *end || end == text ? -1 : size;
}

static int read_item(const struct xml_element *element, bool is_encoded, struct s3_item *item,
                     struct error *err)
{
    char etag[HTTP_ETAG_SIZE];
    char text[sizeof etag + 4];
    struct xml key;

    *item = (struct s3_item){0};
    if (!xml_find(element->content, xml_is_named(element, "Contents") ? "Key" : "Prefix", &key))
        return error_set(err, -EIO, "the listing has an entry without a key");
    item->key = copy_text(key, is_encoded, &item->is_garbled);
    xml_field(element->content, "Size", text, sizeof text);
    item->size = parse_size(text_trim(text));
    /* To the second, which is all that a HEAD request tells. */
    xml_field(element->content, "LastModified", text, sizeof text);
    item->modified_s = aws_parse_time(text);
    xml_field(element->content, "ETag", text, sizeof text);
    bool has_etag = http_etag_strip(etag, sizeof etag, text_trim(text)) && *etag;
    item->etag = has_etag ? strdup(etag) : NULL;
    return !item->key || (has_etag && !item->etag) ? error_no_memory(err) : 0;
}

static int read_items(struct xml result, bool is_encoded, struct s3_page *page, struct error *err)
{
    size_t capacity = 0;
    int rc = 0;

    for (struct xml_element child; rc == 0 && xml_next(&result, &child) > 0;) {
        if (!xml_is_named(&child, "Contents") && !xml_is_named(&child, "CommonPrefixes"))
            continue;
        struct s3_item *items = array_make_room(page->items, page->count, &capacity, sizeof *items);
        if (!items)
            return error_no_memory(err);
        page->items = items;
        rc = read_item(&child, is_encoded, &items[page->count++], err);
    }
    return rc;
}

static const char *greatest_key(const struct s3_page *page)
{
    const char *greatest = "";

    for (size_t i = 0; i < page->count; i++)
        if (!page->items[i].is_garbled && strcmp(page->items[i].key, greatest) > 0)
            greatest = page->items[i].key;
    return greatest;
}

/* A token is opaque, whereas a marker is spelt as keys are. */
static int read_next(const struct header *header, struct s3_page *page, struct error *err)
{
    bool has_token = header->token.at != header->token.end;
    bool has_marker = header->marker.at != header->marker.end;
    bool is_garbled = false;

    if (header->truncated.at ? says(header->truncated, "false") : !has_token && !has_marker)
        return 0;
    page->next_is_marker = !has_token;
    if (has_token)
        page->next = copy_text(header->token, false, &is_garbled);
    else if (has_marker)
        page->next = copy_text(header->marker, header->is_encoded, &is_garbled);
    else
        page->next = strdup(greatest_key(page));
    if (!page->next)
        return error_no_memory(err);
    if (is_garbled || !*page->next)
        return error_set(err, -EIO, "the listing is cut off with no way to go on");
    return 0;
}

int s3_page_parse(const void *xml, size_t size, enum list_encoding encoding, struct s3_page *out,
                  struct error *err)
{
    struct xml document = xml_over(xml, size);
    struct header header = {0};
    struct xml_element root;

    *out = (struct s3_page){0};
    int found = xml_next(&document, &root);
    if (size == 0 || (found < 0 && memmem(xml, size, ROOT, strlen(ROOT))))
        return broken(err);
    if (found <= 0 || !xml_is_named(&root, ROOT))
        return error_set(err, -EIO, "the reply is not an S3 listing; check --endpoint");

    /* Some stores ignore encoding-type=url, and then do not claim it. */
    int rc = read_header(root.content, &header, err);
    if (encoding != LIST_ENCODING_AUTO)
        header.is_encoded = encoding == LIST_ENCODING_URL;
    if (rc == 0)
        rc = read_items(root.content, header.is_encoded, out, err);
    if (rc == 0)
        rc = read_next(&header, out, err);
    if (rc < 0)
        s3_page_free(out);
    return rc;
}

void s3_page_free(struct s3_page *page)
{
    for (size_t i = 0; i < page->count; i++) {
        free(page->items[i].key);
        free(page->items[i].etag);
    }
    free(page->items);
    free(page->next);
    *page = (struct s3_page){0};
}
