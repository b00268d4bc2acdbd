/* No name in a dataset needs escaping, in JSON, XML or a URL. */
#include "bench/origin/listing.h"

#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MODIFIED_ISO "2024-01-01T00:00:00.000Z"
#define MODIFIED_S UINT64_C(1704067200)
#define PAGE_KEYS_MAX 1000U

void origin_tag(char out[ORIGIN_TAG_BYTES], const struct dataset_node *file)
{
    (void)snprintf(out, ORIGIN_TAG_BYTES, "\"%" PRIx64 "-%" PRIx64 "\"", MODIFIED_S, file->size);
}

static char *finish(FILE *out, char **text)
{
    bool failed = ferror(out);

    if (fclose(out) == 0 && !failed)
        return *text;
    free(*text);
    return NULL;
}

char *origin_list_json(const struct dataset *dataset, const struct dataset_node *folder)
{
    struct dataset_node child;
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return NULL;
    (void)fputc('[', out);
    for (uint64_t i = 0; dataset_child(dataset, folder, i, &child); i++) {
        (void)fprintf(out,
                      "%s\r\n{ \"name\":\"%s\", \"type\":\"%s\", \"mtime\":\"" ORIGIN_MODIFIED "\"",
                      i ? "," : "", child.name, child.level == DATASET_FILE ? "file" : "directory");
        if (child.level == DATASET_FILE)
            (void)fprintf(out, ", \"size\":%" PRIu64, child.size);
        (void)fputs(" }", out);
    }
    (void)fputs("\r\n]", out);
    return finish(out, &text);
}

static uint64_t number_in(const struct evkeyvalq *parameters, const char *name, uint64_t preset)
{
    const char *text = evhttp_find_header(parameters, name);

    return text ? strtoull(text, NULL, 10) : preset;
}

static void write_item(FILE *out, const char *prefix, const struct dataset_node *item)
{
    char tag[ORIGIN_TAG_BYTES];

    if (item->level != DATASET_FILE) {
        (void)fprintf(out, "<CommonPrefixes><Prefix>%s%s/</Prefix></CommonPrefixes>", prefix,
                      item->name);
        return;
    }
    origin_tag(tag, item);
    (void)fprintf(out,
                  "<Contents><Key>%s%s</Key><LastModified>" MODIFIED_ISO "</LastModified>"
                  "<ETag>%s</ETag><Size>%" PRIu64 "</Size></Contents>",
                  prefix, item->name, tag, item->size);
}

static void write_page(FILE *out, const struct dataset *dataset, const struct evkeyvalq *parameters)
{
    const char *prefix = evhttp_find_header(parameters, "prefix");
    uint64_t first = number_in(parameters, "continuation-token", 0);
    uint64_t end = first + MIN(number_in(parameters, "max-keys", PAGE_KEYS_MAX), PAGE_KEYS_MAX);
    uint64_t next = first;
    struct dataset_node folder;
    struct dataset_node item;
    bool more = false;

    prefix = prefix ? prefix : "";
    if ((!*prefix || prefix[strlen(prefix) - 1] == '/') && dataset_find(dataset, prefix, &folder)) {
        (void)fprintf(out, "<Prefix>%s</Prefix>", prefix);
        for (; (more = dataset_child(dataset, &folder, next, &item)) && next < end; next++)
            write_item(out, prefix, &item);
    }
    (void)fprintf(out, "<KeyCount>%" PRIu64 "</KeyCount><IsTruncated>%s</IsTruncated>",
                  next - first, more ? "true" : "false");
    if (more)
        (void)fprintf(out, "<NextContinuationToken>%" PRIu64 "</NextContinuationToken>", next);
}

char *origin_list_s3(const struct dataset *dataset, const char *query)
{
    struct evkeyvalq parameters;
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return NULL;
    evhttp_parse_query_str(query, &parameters); /* it leaves none if the query is malformed */
    (void)fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                "<ListBucketResult xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">",
                out);
    write_page(out, dataset, &parameters);
    (void)fputs("</ListBucketResult>", out);
    evhttp_clear_headers(&parameters);
    return finish(out, &text);
}
