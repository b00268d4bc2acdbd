#include "tests/ufs/store.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ufs/url.h"

struct asking {
    struct query query;
    struct latch done;
};

static size_t collect(char *bytes, size_t one, size_t size, void *out)
{
    put_bytes(out, bytes, one * size);
    return size;
}

/* Signed by libcurl, so that the test does not lean on the code that it tests. */
long store_request(const struct store_request *request, struct writer *reply)
{
    struct curl_slist *headers = curl_slist_append(NULL, "x-amz-content-sha256: UNSIGNED-PAYLOAD");
    bool is_head = strcmp(request->method, "HEAD") == 0;
    CURL *easy = curl_easy_init();
    long status = 0;

    for (size_t i = 0; i < ARRAY_SIZE(request->headers) && request->headers[i]; i++)
        headers = curl_slist_append(headers, request->headers[i]);
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    if (request->body) {
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request->body);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE, (long)request->size);
    }
    if (is_head) {
        curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
        curl_easy_setopt(easy, CURLOPT_HEADER, 1L);
    }
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, reply);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_AWS_SIGV4, "aws:amz:us-east-1:s3");
    curl_easy_setopt(easy, CURLOPT_USERNAME, require_env("AWS_ACCESS_KEY_ID"));
    curl_easy_setopt(easy, CURLOPT_PASSWORD, require_env("AWS_SECRET_ACCESS_KEY"));
    cr_assert_eq(curl_easy_perform(easy), CURLE_OK);
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(easy);
    curl_slist_free_all(headers);
    put_u8(reply, '\0');
    reply->size--;
    return status;
}

const char *store_url(const struct store *store, const char *name)
{
    struct writer encoded = {0};

    url_put_encoded(&encoded, name, "/");
    put_u8(&encoded, '\0');
    const char *url = path_in(store->folder, "%s", (char *)encoded.data);
    writer_free(&encoded);
    return url;
}

static void call_s3(const struct store *store, const char *method, const char *name,
                    const void *body, size_t size)
{
    struct writer reply = {0};

    long status =
        store_request(&(struct store_request){method, store_url(store, name), body, size}, &reply);
    cr_assert_eq(status / 100, 2, "%s %s: HTTP %ld", method, name, status);
    writer_free(&reply);
}

void store_put(struct store *store, const char *name, uint64_t seed, size_t size)
{
    if (store->kind == STORE_S3) {
        void *bytes = malloc(size + 1);
        pattern_fill(seed, 0, bytes, size);
        call_s3(store, "PUT", name, bytes, size);
        free(bytes);
        return;
    }
    /* nginx tells versions apart by their size and their time in whole seconds. */
    const struct timespec time = {.tv_sec = 1700000000 + store->changes++};
    const char *path = path_in(store->folder, "%s", name);
    write_pattern(path, seed, size);
    cr_assert_eq(utimensat(AT_FDCWD, path, (struct timespec[]){time, time}, 0), 0);
}

void store_remove(struct store *store, const char *name)
{
    if (store->kind == STORE_S3)
        call_s3(store, "DELETE", name, "", 0);
    else
        cr_assert_eq(unlink(path_in(store->folder, "%s", name)), 0);
}

int store_open(struct store *store, const char *url, const char *flag, struct ufs_limits limits,
               struct error *err)
{
    const struct strings flags = {(char *[]){(char *)flag, NULL}, flag ? 1 : 0};

    assert_ok(sources_add(&store->sources, NULL, url, &flags, err), *err);
    assert_ok(ufs_engine_start(&limits, &store->engine, err), *err);
    return ufs_open(store->engine, store->sources.items, &store->ufs, err);
}

void store_create(struct store *store, enum store_kind kind)
{
    store_create_with(store, kind, NULL, (struct ufs_limits){.transfers = 16}, NULL);
}

void store_create_with(struct store *store, enum store_kind kind, const char *flag,
                       struct ufs_limits limits, const char *via)
{
    char name[64];
    const char *url;
    struct error err;

    *store = (struct store){.kind = kind};
    (void)snprintf(name, sizeof name, "test-%d-%jd", getpid(), (intmax_t)clock_now_ns());
    if (kind == STORE_S3) {
        const char *endpoint = require_env("WARMFS_TEST_S3_ENDPOINT");
        const char *bucket = require_env("WARMFS_TEST_S3_BUCKET");
        setenv("AWS_ENDPOINT_URL", via ? via : endpoint, 1);
        store->folder = path_in(endpoint, "%s/%s", bucket, name);
        url = path_in("s3:/", "%s/%s", bucket, name);
    } else if (kind == STORE_LOCAL) {
        url = store->folder = temp_folder();
    } else {
        static const char *const variables[][2] = {
            [STORE_HTML] = {"WARMFS_TEST_WEB_ROOT", "WARMFS_TEST_HTML_URL"},
            [STORE_JSON] = {"WARMFS_TEST_WEB_ROOT", "WARMFS_TEST_JSON_URL"},
            [STORE_APACHE] = {"WARMFS_TEST_APACHE_ROOT", "WARMFS_TEST_APACHE_URL"},
            [STORE_PYTHON] = {"WARMFS_TEST_PYTHON_ROOT", "WARMFS_TEST_PYTHON_URL"}};
        store->folder = path_in(require_env(variables[kind][0]), "%s", name);
        url = path_in(require_env(variables[kind][1]), "%s", name);
    }
    store_put(store, "first", 1, 1);
    assert_ok(store_open(store, url, flag, limits, &err), err);
}

void store_finish(struct store *store)
{
    ufs_engine_stop(store->engine);
    if (store->ufs)
        ufs_close(store->ufs);
    ufs_engine_free(store->engine);
    sources_free(&store->sources);
}

static void on_answer(struct query *query)
{
    latch_open(&CONTAINER_OF(query, struct asking, query)->done);
}

static struct query ask(struct store *store, enum query_kind kind, const char *name,
                        const char *cursor)
{
    const struct source *source = store->sources.items;
    char path[PATH_LENGTH_MAX + 1];
    struct asking asking = {{kind, source->store, path, cursor, 0, on_answer}, LATCH_INIT};

    cr_assert_eq(path_join(path, source->prefix, name), 0);
    ufs_query(store->ufs, &asking.query);
    cr_assert(latch_wait_ms(&asking.done, WAIT_LIMIT_MS));
    asking.query.path = NULL;
    return asking.query;
}

static size_t take_entries(const struct query *query, struct found *out, size_t count,
                           size_t capacity)
{
    struct reader reader = reader_over(query->entries.data, query->entries.size);

    for (struct entry entry; entry_get(&reader, &entry); count++) {
        if (count >= capacity)
            continue;
        out[count] = (struct found){.size = entry.size, .mode = entry.mode};
        (void)snprintf(out[count].name, sizeof out->name, "%s", entry.name);
        (void)snprintf(out[count].version, sizeof out->version, "%s", entry.version);
    }
    cr_assert_not(reader.failed);
    return count;
}

int store_stat(struct store *store, const char *name, struct found *out, struct error *err)
{
    struct query query = ask(store, QUERY_STAT, name, "");

    *err = query.error;
    if (err->code == 0)
        cr_assert_eq(take_entries(&query, out, 0, 1), 1);
    query_clear(&query);
    return err->code;
}

int store_list(struct store *store, const char *name, struct found *out, size_t capacity,
               struct error *err)
{
    char *cursor = NULL;
    size_t count = 0;

    do {
        struct query query = ask(store, QUERY_LIST, name, cursor ? cursor : "");
        *err = query.error;
        count = take_entries(&query, out, count, capacity);
        free(cursor);
        cursor = query.next_cursor;
        query.next_cursor = NULL;
        query_clear(&query);
    } while (cursor);
    qsort(out, MIN(count, capacity), sizeof *out, (__compar_fn_t)strcmp);
    return err->code < 0 ? err->code : (int)count;
}

static void on_progress(struct ufs_read *read, const void *bytes, size_t size)
{
    struct reading *reading = CONTAINER_OF(read, struct reading, read);

    reading->wrong |=
        !pattern_matches(reading->seed, read->offset + reading->received, bytes, size);
    reading->received += size;
}

static void on_done(struct ufs_read *read)
{
    latch_open(&CONTAINER_OF(read, struct reading, read)->done);
}

void reading_start(struct reading *reading, struct store *store, const char *name,
                   const struct found *file, uint64_t seed, uint64_t offset, uint64_t length)
{
    const struct source *source = store->sources.items;

    *reading = (struct reading){.read = {{source->store, reading->path, file->version, file->size},
                                         offset,
                                         length,
                                         on_progress,
                                         on_done},
                                .seed = seed,
                                .done = LATCH_INIT};
    cr_assert_eq(path_join(reading->path, source->prefix, name), 0);
    ufs_read(store->ufs, &reading->read);
}

int reading_finish(struct reading *reading, struct error *err)
{
    cr_assert(latch_wait_ms(&reading->done, WAIT_LIMIT_MS));
    cr_assert_not(reading->wrong, "a wrong byte was reported");
    *err = reading->read.error;
    if (err->code == 0)
        cr_assert_eq(reading->received, reading->read.length);
    return err->code;
}

int store_read(struct store *store, const char *name, const struct found *file, uint64_t seed,
               uint64_t offset, uint64_t length, struct error *err)
{
    struct reading reading;

    reading_start(&reading, store, name, file, seed, offset, length);
    return reading_finish(&reading, err);
}
