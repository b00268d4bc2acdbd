#include "ufs/web_index.h"

#include <curl/curl.h>
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"

int web_index_add(struct web_index *index, const char *name, struct web_item item,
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

/* nginx writes names as raw bytes. So that any are JSON, each byte becomes a character. */
static void widen(const struct writer *body, struct writer *out)
{
    for (const uint8_t *at = body->data; at < body->data + body->size; at++) {
        if (*at >= 0x80)
            put_u8(out, 0xC0 | *at >> 6);
        put_u8(out, *at >= 0x80 ? *at & 0xBF : *at);
    }
}

static void narrow_name(char *out, size_t size, const char *name)
{
    const char *end = out + size - 1;

    for (const uint8_t *at = (const uint8_t *)name; *at && out < end; at++) {
        bool is_pair = (*at & 0xFE) == 0xC2;
        *out++ = (char)(is_pair ? at[0] << 6 | (at[1] & 0x3F) : *at);
        at += is_pair;
    }
    *out = '\0';
}

static int read_json_item(const json_t *object, bool is_widened, struct web_index *index,
                          struct error *err)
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
    if (!is_widened)
        return web_index_add(index, name, item, err);
    char narrow[2 * NAME_LENGTH_MAX + 2]; /* cut off, it is still too long to be shown */
    narrow_name(narrow, sizeof narrow, name);
    return web_index_add(index, narrow, item, err);
}

static int read_json(const struct writer *body, struct web_index *index, struct error *err)
{
    json_error_t fault;
    bool is_widened = !text_is_utf8((const char *)body->data);
    struct writer wide = {0};
    int rc = 0;

    if (is_widened) {
        widen(body, &wide);
        body = &wide;
    }
    json_t *array = json_loadb((const char *)body->data, body->size, 0, &fault);
    writer_free(&wide);
    index->is_json = true;
    if (!array)
        return error_set(err, -EIO, "the JSON index is broken at line %d: %s", fault.line,
                         fault.text);
    if (!json_is_array(array))
        rc = error_set(err, -EIO, "the JSON index is not an array, as nginx's is");
    for (size_t i = 0; rc == 0 && i < json_array_size(array); i++)
        rc = read_json_item(json_array_get(array, i), is_widened, index, err);
    json_decref(array);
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
        if (strcmp(index->items[i].name, index->items[kept - 1].name) == 0) {
            index->items[kept - 1].clue += index->items[i].clue;
            free(index->items[i].name);
        } else {
            index->items[kept++] = index->items[i];
        }
    }
    index->count = kept;
}

/* A page on which only some files have a time has it from elsewhere, such as its footer. */
static void drop_stray_clues(struct web_index *index)
{
    bool all_have_one = true;

    for (size_t i = 0; i < index->count; i++)
        all_have_one &= index->items[i].is_directory || index->items[i].clue != 0;
    for (size_t i = 0; !all_have_one && i < index->count; i++)
        index->items[i].clue = 0;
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
        rc = web_html_read(reply, out, err);
    else
        rc = error_set(err, -EIO, "it is %s, not an index page; name a folder that has one",
                       reply->content_type);
    if (rc < 0) {
        web_index_free(out);
        return rc;
    }
    drop_repeats(out);
    drop_stray_clues(out);
    return 0;
}

void web_index_free(struct web_index *index)
{
    for (size_t i = 0; i < index->count; i++)
        free(index->items[i].name);
    free(index->items);
    *index = (struct web_index){0};
}
