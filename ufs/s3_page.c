#include "ufs/s3_page.h"

#include <errno.h>
#include <libxml/parser.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ufs/url.h"

static bool is_named(const xmlNode *node, const char *name)
{
    return node->type == XML_ELEMENT_NODE && strcmp((const char *)node->name, name) == 0;
}

/* The text of the child called `name`, or NULL. The parser has merged it into one node. */
static const char *field(const xmlNode *parent, const char *name)
{
    for (const xmlNode *node = parent->children; node; node = node->next) {
        if (!is_named(node, name))
            continue;
        const xmlNode *text = node->children;
        if (!text)
            return "";
        return text->type == XML_TEXT_NODE && !text->next ? (const char *)text->content : NULL;
    }
    return NULL;
}

static bool field_is(const xmlNode *parent, const char *name, const char *value)
{
    const char *text = field(parent, name);

    return text && strcmp(text, value) == 0;
}

static int64_t parse_size(const char *text)
{
    char *end;

    if (!text || !*text)
        return -1;
    errno = 0;
    long long size = strtoll(text, &end, 10);
    return errno || *end ? -1 : size;
}

/* To the second, which is all that a HEAD request tells. */
static int64_t parse_time(const char *text)
{
    struct tm utc = {0};

    return text && strptime(text, "%Y-%m-%dT%H:%M:%S", &utc) ? timegm(&utc) : 0;
}

static int add_item(struct s3_page *page, const xmlNode *node, const char *key, bool encoded,
                    struct error *err)
{
    const char *etag = field(node, "ETag");

    if (!key)
        return error_set(err, -EIO, "the listing has an entry without a key");
    struct s3_item *item = &page->items[page->count++];
    *item = (struct s3_item){.key = strdup(key),
                             .etag = etag ? strdup(etag) : NULL,
                             .size = parse_size(field(node, "Size")),
                             .modified_s = parse_time(field(node, "LastModified"))};
    if (!item->key || (etag && !item->etag))
        return error_no_memory(err);
    if (encoded && !url_decode(item->key, true)) {
        /* No file can have a NUL in its name. The empty key lies under no prefix. */
        item->key[0] = '\0';
    }
    return 0;
}

static int read_result(xmlNode *result, struct s3_page *page, struct error *err)
{
    /* Some stores ignore encoding-type=url, and then do not claim it. */
    bool encoded = field_is(result, "EncodingType", "url");
    int rc = 0;

    page->items = calloc(xmlChildElementCount(result) + 1, sizeof *page->items);
    if (!page->items)
        return error_no_memory(err);
    for (const xmlNode *node = result->children; node && rc == 0; node = node->next) {
        if (is_named(node, "Contents"))
            rc = add_item(page, node, field(node, "Key"), encoded, err);
        else if (is_named(node, "CommonPrefixes"))
            rc = add_item(page, node, field(node, "Prefix"), encoded, err);
    }
    if (rc < 0 || !field_is(result, "IsTruncated", "true"))
        return rc;

    const char *token = field(result, "NextContinuationToken");
    if (!token || !*token)
        return error_set(err, -EIO,
                         "the listing is cut off with no way to go on; the store must support "
                         "ListObjectsV2");
    page->next_token = strdup(token);
    return page->next_token ? 0 : error_no_memory(err);
}

int s3_page_parse(const void *xml, size_t size, struct s3_page *out, struct error *err)
{
    int options = XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING | XML_PARSE_NOCDATA;
    static const char root[] = "ListBucketResult";
    int rc;

    *out = (struct s3_page){0};
    xmlDoc *document = xmlReadMemory(xml, (int)size, NULL, NULL, options);
    xmlNode *result = document ? xmlDocGetRootElement(document) : NULL;
    if (result && is_named(result, root))
        rc = read_result(result, out, err);
    else if (!result && (size == 0 || memmem(xml, size, root, strlen(root))))
        rc = error_set(err, -EAGAIN, "the listing is not well-formed XML");
    else
        rc = error_set(err, -EIO, "the reply is not an S3 listing; check --endpoint");
    xmlFreeDoc(document);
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
    free(page->next_token);
    *page = (struct s3_page){0};
}
