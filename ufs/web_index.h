/* A web folder's index page: HTML with a link for each entry, or nginx's JSON. */
#pragma once

#include "ufs/http.h"

struct web_item {
    char *name; /* decoded, and not yet checked */
    bool is_directory;
    int64_t size; /* with `modified_s`, HTTP_UNKNOWN unless the index gives it exactly */
    int64_t modified_s;
    uint64_t clue; /* a hash of the text around its link, if that holds a time of day; else 0 */
};

struct web_index {
    struct web_item *items; /* each name once */
    size_t count;
    size_t capacity;
    bool is_json;
};

/* Reads the body of a successful reply. */
int web_index_parse(const struct http_reply *reply, struct web_index *out, struct error *err);

void web_index_free(struct web_index *index);

/* For the reader of each format. */
int web_index_add(struct web_index *index, const char *name, struct web_item item,
                  struct error *err);
int web_html_read(const struct http_reply *reply, struct web_index *index, struct error *err);
