#include "ufs/web_index.h"

#include <curl/curl.h>
#include <errno.h>
#include <jansson.h>
#include <libxml/HTMLparser.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/text.h"
#include "ufs/url.h"

static int add_item(struct web_index *index, const char *name, struct web_item item,
                    struct error *err)
{
    struct web_item *items =
        array_make_room(index->items, index->count, &index->capacity, sizeof *items);
    if (!items)
        return error_no_memory(err);
    index->items = items;
    item.name = strdup(name);
    if (!item.name)
        return error_no_memory(err);
    index->items[index->count++] = item;
    return 0;
}

static int read_json_item(const json_t *object, struct web_index *index, struct error *err)
{
    const char *name = json_string_value(json_object_get(object, "name"));
    const char *type = json_string_value(json_object_get(object, "type"));
    const char *mtime = json_string_value(json_object_get(object, "mtime"));
    const json_t *size = json_object_get(object, "size");
    struct web_item item = {.size = HTTP_UNKNOWN, .modified_s = HTTP_UNKNOWN};

    if (!name || !type)
        return error_set(err, -EIO, "an entry of the JSON index has no \"name\" or \"type\"");
    item.is_directory = strcmp(type, "directory") == 0;
    if (!item.is_directory && strcmp(type, "file") != 0)
        return 0;
    if (mtime && json_is_integer(size) && json_integer_value(size) >= 0) {
        item.modified_s = curl_getdate(mtime, NULL);
        item.size = item.modified_s == HTTP_UNKNOWN ? HTTP_UNKNOWN : json_integer_value(size);
    }
    return add_item(index, name, item, err);
}

static int read_json(const struct writer *body, struct web_index *index, struct error *err)
{
    json_error_t fault;
    json_t *array = json_loadb((const char *)body->data, body->size, 0, &fault);
    int rc = 0;

    if (!array)
        return error_set(err, -EIO, "the JSON index is broken at line %d: %s", fault.line,
                         fault.text);
    if (!json_is_array(array))
        rc = error_set(err, -EIO, "the JSON index is not an array, as nginx's is");
    for (size_t i = 0; rc == 0 && i < json_array_size(array); i++)
        rc = read_json_item(json_array_get(array, i), index, err);
    json_decref(array);
    return rc;
}

/* `link` as a whole URL without a fragment, for curl_free(); NULL if it is none. */
static char *resolve(CURLU *base, const char *link)
{
    CURLU *url = curl_url_dup(base);
    char *text = NULL;

    if (url && curl_url_set(url, CURLUPART_URL, link, CURLU_ALLOW_SPACE) == CURLUE_OK &&
        curl_url_set(url, CURLUPART_FRAGMENT, NULL, 0) == CURLUE_OK)
        curl_url_get(url, CURLUPART_URL, &text, CURLU_NO_DEFAULT_PORT);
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
    return add_item(index, name, item, err);
}

static xmlNode *next_in_document(xmlNode *node)
{
    if (node->type == XML_ELEMENT_NODE && node->children)
        return node->children;
    while (node && !node->next)
        node = node->parent;
    return node ? node->next : NULL;
}

static int read_links(xmlDoc *document, CURLU *base, struct web_index *index, struct error *err)
{
    char *folder = resolve(base, "x");
    int rc = 0;

    if (!folder)
        return error_no_memory(err);
    *strrchr(folder, '/') = '\0';
    url_decode(folder, false);
    for (xmlNode *node = document->children; node && rc == 0; node = next_in_document(node)) {
        if (node->type != XML_ELEMENT_NODE || strcmp((const char *)node->name, "a") != 0)
            continue;
        xmlChar *link = xmlGetProp(node, (const xmlChar *)"href");
        char *url = link && *link && *link != '#' ? resolve(base, (const char *)link) : NULL;
        if (url)
            rc = add_link(index, folder, url, err);
        curl_free(url);
        xmlFree(link);
    }
    curl_free(folder);
    return rc;
}

static int read_html(const struct http_reply *reply, struct web_index *index, struct error *err)
{
    int options = HTML_PARSE_RECOVER | HTML_PARSE_NONET | HTML_PARSE_NOERROR |
                  HTML_PARSE_NOWARNING | HTML_PARSE_COMPACT | XML_PARSE_HUGE;
    const char *page = (const char *)reply->body.data;
    int rc;

    /* Servers show names as raw bytes. Read as UTF-8, a bad one would end the parse early. */
    const char *encoding = text_is_utf8(page) ? "UTF-8" : "ISO-8859-1";
    xmlDoc *document = htmlReadMemory(page, (int)reply->body.size, NULL, encoding, options);
    CURLU *base = curl_url();
    if (!document)
        rc = error_set(err, -EIO, "the index page is empty or not HTML");
    else if (!base || curl_url_set(base, CURLUPART_URL, reply->url, CURLU_ALLOW_SPACE) != CURLUE_OK)
        rc = error_no_memory(err);
    else
        rc = read_links(document, base, index, err);
    curl_url_cleanup(base);
    xmlFreeDoc(document);
    return rc;
}

/* By name, and a directory before a file of the same name. */
static int compare_items(const void *left, const void *right)
{
    const struct web_item *a = left;
    const struct web_item *b = right;
    int order = strcmp(a->name, b->name);

    return order != 0 ? order : b->is_directory - a->is_directory;
}

static void drop_repeats(struct web_index *index)
{
    size_t kept = 1;

    if (index->count == 0)
        return;
    qsort(index->items, index->count, sizeof *index->items, compare_items);
    for (size_t i = 1; i < index->count; i++) {
        if (strcmp(index->items[i].name, index->items[kept - 1].name) == 0)
            free(index->items[i].name);
        else
            index->items[kept++] = index->items[i];
    }
    index->count = kept;
}

int web_index_parse(const struct http_reply *reply, struct web_index *out, struct error *err)
{
    int rc;

    *out = (struct web_index){0};
    if (reply->encoded)
        rc = error_set(err, -EIO, "the server compressed the index page, though asked not to");
    else if (strcasestr(reply->content_type, "json"))
        rc = read_json(&reply->body, out, err);
    else if (!*reply->content_type || strcasestr(reply->content_type, "html"))
        rc = read_html(reply, out, err);
    else
        rc = error_set(err, -EIO, "it is %s, not an index page; name a folder that has one",
                       reply->content_type);
    if (rc < 0)
        web_index_free(out);
    else
        drop_repeats(out);
    return rc;
}

void web_index_free(struct web_index *index)
{
    for (size_t i = 0; i < index->count; i++)
        free(index->items[i].name);
    free(index->items);
    *index = (struct web_index){0};
}
