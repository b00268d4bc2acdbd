#include "tests/fuzz/support/script.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "ufs/ufs.h"

#define FILE_BYTES 100
#define FILE_VERSION "v1"
#define PIECE_BYTES 16

static struct {
    struct reader script;
    bool serves_file;
    TAILQ_HEAD(, http_exchange) waiting;
    bool is_busy;
} server = {.waiting = TAILQ_HEAD_INITIALIZER(server.waiting)};

/* Up to and with the first `end`, or else all. */
static struct reader take_through(struct reader *text, char end)
{
    const uint8_t *found = memchr(text->next, end, text->left);
    struct reader taken =
        reader_over(text->next, found ? (size_t)(found - text->next) + 1 : text->left);

    *text = reader_over(text->next + taken.left, text->left - taken.left);
    return taken;
}

/* libcurl passes on nothing before a status line. */
void script_read_head(struct reader *text, struct http_reply *reply)
{
    http_reply_read_line(reply, "HTTP/1.1 400\r\n", strlen("HTTP/1.1 400\r\n"));
    for (struct reader line; (line = take_through(text, '\n')).left > strlen("\r\n");)
        http_reply_read_line(reply, (const char *)line.next, line.left);
}

static uint8_t file_byte(uint64_t offset)
{
    return (uint8_t)(offset + 1);
}

static void fill_from_file(const struct http_reply *reply, uint64_t sent, uint8_t *out, size_t size)
{
    int64_t total = reply->range_first == HTTP_UNKNOWN ? reply->content_length : reply->range_total;
    bool is_right = same(reply->etag, FILE_VERSION) && (total == FILE_BYTES || total < 0);

    for (size_t i = 0; i < size; i++)
        out[i] = is_right ? file_byte((uint64_t)MAX(reply->range_first, 0) + sent + i) : 0;
}

static int send_body(struct http_exchange *exchange, struct reader body, bool is_success)
{
    int rc = 0;

    for (uint64_t sent = 0; rc == 0 && body.left > 0; sent += PIECE_BYTES) {
        size_t size = MIN(body.left, (size_t)PIECE_BYTES);
        uint8_t piece[PIECE_BYTES];

        get_bytes(&body, piece, size);
        if (server.serves_file && is_success)
            fill_from_file(&exchange->reply, sent, piece, size);
        if (is_success && exchange->hooks->receive)
            rc = exchange->hooks->receive(exchange, piece, size);
        else
            put_bytes(&exchange->reply.body, piece, size);
    }
    return rc;
}

/* The steps of ufs/http_transfer.c, with libcurl's framing. */
static int answer(struct http_exchange *exchange, const struct http_request *request)
{
    struct reader text = take_through(&server.script, '\f');
    struct http_reply *reply = &exchange->reply;

    if (text.left == 0)
        return error_set(&exchange->error, -EIO, "the script has ended");
    text.left -= text.next[text.left - 1] == '\f';
    script_read_head(&text, reply);
    uint64_t length = reply->content_length < 0 ? text.left : (uint64_t)reply->content_length;
    bool is_cut = !request->head_only && length > text.left;
    bool is_success = reply->status / 100 == 2;

    text.left = request->head_only ? 0 : MIN(length, text.left);
    int rc = is_success && exchange->hooks->accept ? exchange->hooks->accept(exchange) : 0;
    if (rc == 0)
        rc = send_body(exchange, text, is_success);
    if (rc == HTTP_PAUSE)
        return error_set(&exchange->error, -ECANCELED, "shutting down");
    if (rc < 0 || rc == HTTP_NEXT)
        return rc;
    if (is_cut && rc != HTTP_ENOUGH)
        return error_set(&exchange->error, -EAGAIN, "the reply is cut short");
    put_u8(&reply->body, '\0');
    reply->body.size--;
    reply->url = (const char *)request->url.data;
    return exchange->hooks->conclude(exchange);
}

static void pursue(struct http_exchange *exchange)
{
    int verdict;

    exchange->failures = 0;
    do {
        struct http_request request = {0};

        exchange->reply = (struct http_reply){0};
        verdict = exchange->hooks->prepare(exchange, &request);
        put_u8(&request.url, '\0');
        require(fits_header((const char *)request.url.data));
        if (verdict == 0)
            verdict = answer(exchange, &request);
        exchange->failures += verdict == -EAGAIN;
        http_request_free(&request);
        writer_free(&exchange->reply.body);
    } while (verdict == HTTP_NEXT || verdict == -EAGAIN);
    exchange->error.code = verdict;
    exchange->hooks->done(exchange);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses the names. */
__typeof__(http_pool_start) __wrap_http_pool_start;
__typeof__(http_start) __wrap_http_start;

int __wrap_http_pool_start(const struct http_limits *limits, struct origin_meter *meter,
                           struct http_pool **out, struct error *err)
{
    return 0;
}

void __wrap_http_start(struct http_pool *pool, struct http_exchange *exchange)
{
    TAILQ_INSERT_TAIL(&server.waiting, exchange, pool.link);
    if (server.is_busy)
        return;
    server.is_busy = true;
    for (struct http_exchange *first; (first = TAILQ_FIRST(&server.waiting));) {
        TAILQ_REMOVE(&server.waiting, first, pool.link);
        pursue(first);
    }
    server.is_busy = false;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* NULL if the script's first reply does not do. */
static struct ufs *open_store(const struct source *source, struct input script)
{
    static struct ufs_engine *engine;
    struct error err;
    struct ufs *ufs;

    if (!engine)
        require(ufs_engine_start(&(struct ufs_limits){0}, &engine, &err) == 0);
    server.script = reader_over(script.bytes, script.size);
    server.serves_file = false;
    return succeeded(ufs_open(engine, source, &ufs, &err), &err) ? ufs : NULL;
}

static unsigned completions;

static void on_answer(struct query *query)
{
    completions++;
}

/* Returns how many entries it gave, or -1. */
static int ask(struct ufs *ufs, struct query *query)
{
    struct entry entry;
    int count = 0;

    completions = 0;
    ufs_query(ufs, query);
    require(completions == 1);
    if (!succeeded(query->error.code, &query->error))
        return -1;
    struct reader entries = reader_over(query->entries.data, query->entries.size);
    for (; entry_get(&entries, &entry); count++) {
        require(path_name_is_valid(entry.name) && fits_header(entry.version));
        require(entry.size <= FILE_BYTES_MAX && entry.mtime_ns >= 0);
        require(query->kind == QUERY_LIST ||
                (same(entry.name, path_name(query->path)) && !entry_is_bare(&entry)));
    }
    require(!entries.failed && (query->kind == QUERY_LIST || count == 1));
    return count;
}

bool script_list(const struct source *source, struct input script)
{
    struct ufs *ufs = open_store(source, script);
    char path[PATH_LENGTH_MAX + 1];
    char *cursor = NULL;
    int count;

    if (!ufs)
        return false;
    do {
        struct query list = {QUERY_LIST, source->store, source->prefix, cursor ?: "", 1, on_answer};

        count = ask(ufs, &list);
        free(cursor);
        cursor = count >= 0 && list.next_cursor ? strdup(list.next_cursor) : NULL;
        query_clear(&list);
    } while (cursor);

    path_join(path, source->prefix, "a");
    struct query stat = {QUERY_STAT, source->store, path, "", 1, on_answer};
    bool is_found = ask(ufs, &stat) > 0;
    query_clear(&stat);
    ufs_close(ufs);
    return count > 0 && is_found;
}

struct reading {
    struct ufs_read read;
    uint64_t next;
};

static void on_bytes(struct ufs_read *read, const void *bytes, size_t size)
{
    struct reading *reading = CONTAINER_OF(read, struct reading, read);

    for (size_t i = 0; i < size; i++)
        require(((const uint8_t *)bytes)[i] == file_byte(reading->next++));
}

static void on_read(struct ufs_read *read)
{
    completions++;
}

static bool read_stretch(struct ufs *ufs, struct file_ref file, uint64_t offset, uint64_t length)
{
    struct reading reading = {{file, offset, length, on_bytes, on_read}, offset};
    const struct error *outcome = &reading.read.error;

    completions = 0;
    ufs_read(ufs, &reading.read);
    require(completions == 1 && outcome->code != -ENOENT);
    require(outcome->code < 0 || reading.next == offset + length);
    return succeeded(outcome->code, outcome);
}

bool script_read(const struct source *source, struct input script)
{
    struct ufs *ufs = open_store(source, script);
    char path[PATH_LENGTH_MAX + 1];
    const struct file_ref file = {source->store, path, FILE_VERSION, FILE_BYTES};

    if (!ufs)
        return false;
    path_join(path, source->prefix, "a");
    server.serves_file = true;
    bool has_stretch = read_stretch(ufs, file, 20, 50);
    bool has_all = read_stretch(ufs, file, 0, FILE_BYTES);
    ufs_close(ufs);
    return has_stretch && has_all;
}
