#include "ufs/ranged_get.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"

/* One exchange in pursuit of the bytes. Each byte is taken from whichever brings it first. */
struct runner {
    struct http_exchange exchange;
    struct get *get;
    bool running;
    uint64_t asked; /* the offset that its latest request began at */
    /* The offsets in the file of the current reply's next byte, and of its end. */
    uint64_t reply_next;
    uint64_t reply_end;
};

/* Both runners are on one thread. */
struct get {
    struct quarry quarry;
    bool needs_convoy;
    struct ufs_read *read;
    uint64_t next; /* the offset in the file of the first byte still wanted */
    uint64_t end;
    struct runner first;
    struct runner *second; /* NULL unless there is a race */
};

static struct runner *runner_of(struct http_exchange *exchange)
{
    return CONTAINER_OF(exchange, struct runner, exchange);
}

static struct get *get_of(struct http_exchange *exchange)
{
    return runner_of(exchange)->get;
}

static int prepare(struct http_exchange *exchange, struct http_request *request)
{
    struct get *get = get_of(exchange);
    const struct file_ref *file = &get->read->file;

    if (get->next == get->end) /* the last attempt broke after its last byte: see done() */
        return error_set(&exchange->error, -EIO, "nothing is left to ask for");
    runner_of(exchange)->asked = get->next;
    get->read->placed_ms = get->first.exchange.began_ms;
    if (get->next > 0 || get->end < file->size)
        http_add_header(request, "Range: bytes=%" PRIu64 "-%" PRIu64, get->next, get->end - 1);
    return quarry_prepare(&get->quarry, exchange, request);
}

/* Finds which bytes of the file the reply holds. A server may ignore Range and send them all. */
static int locate_body(struct runner *runner, int64_t *file_size)
{
    const struct get *get = runner->get;
    const struct http_reply *reply = &runner->exchange.reply;
    struct error *err = &runner->exchange.error;

    if (reply->status == 200 && reply->range_first <= 0) {
        bool has_range = reply->range_first == 0;
        *file_size = has_range ? reply->range_total : reply->content_length;
        runner->reply_next = 0;
        runner->reply_end = get->read->file.size;
        return 0;
    }
    if (reply->status != 206 || reply->range_first == HTTP_UNKNOWN)
        return error_set(err, -EIO, "the reply (HTTP %ld) does not say which bytes it holds",
                         reply->status);
    *file_size = reply->range_total;
    runner->reply_next = (uint64_t)reply->range_first;
    runner->reply_end = (uint64_t)reply->range_last + 1;
    bool length_agrees = reply->content_length == HTTP_UNKNOWN ||
                         (uint64_t)reply->content_length == runner->reply_end - runner->reply_next;
    if (runner->reply_next > runner->asked || runner->reply_end <= runner->asked || !length_agrees)
        return error_set(err, -EIO,
                         "asked for bytes from %" PRIu64 ", the server sent %" PRId64
                         " bytes as %" PRId64 "-%" PRId64,
                         runner->asked, reply->content_length, reply->range_first,
                         reply->range_last);
    return 0;
}

static int accept_reply(struct http_exchange *exchange)
{
    struct get *get = get_of(exchange);
    const struct file_ref *file = &get->read->file;
    int64_t size = HTTP_UNKNOWN;

    int rc = locate_body(runner_of(exchange), &size);
    if (rc < 0)
        return rc;
    rc = quarry_accept(&get->quarry, exchange, size);
    bool is_partial = get->next > 0 || get->end < file->size;
    if (rc != 0 || exchange->reply.status != 200 ||
        (size != HTTP_UNKNOWN && (!is_partial || file->size <= BLOCK_BYTES)))
        return rc;
    get->needs_convoy = true;
    return error_set(&exchange->error, -EIO, "the server sends the file only whole");
}

static int receive(struct http_exchange *exchange, const void *bytes, size_t size)
{
    struct runner *runner = runner_of(exchange);
    struct get *get = runner->get;
    struct ufs_read *read = get->read;
    uint64_t first = runner->reply_next;

    if (size > runner->reply_end - first)
        return error_set(&exchange->error, -EIO, "the reply is longer than it should be");
    runner->reply_next += size;

    uint64_t end = MIN(runner->reply_next, get->end);
    if (end > get->next) {
        const char *wanted = (const char *)bytes + (get->next - first);
        size_t count = end - get->next;
        get->next = end;
        exchange->advanced = true;
        ufs_read_advance(get->quarry.ufs, read, wanted, count);
    }
    return get->next == get->end && runner->reply_end > get->end ? HTTP_ENOUGH : 0;
}

static int conclude(struct http_exchange *exchange)
{
    const struct runner *runner = runner_of(exchange);
    struct get *get = runner->get;
    long status = exchange->reply.status;

    if (status != 200 && status != 206)
        return quarry_refused(&get->quarry, exchange);
    if (get->next == get->end)
        return 0;
    if (runner->reply_next == runner->reply_end)
        return HTTP_NEXT; /* a server may send less than was asked for */
    return error_set(&exchange->error, -EAGAIN, "the reply ended early");
}

static void check(struct http_exchange *exchange)
{
    struct get *get = get_of(exchange);
    struct fellows *fellows = &get->quarry.ufs->fellows;

    if (!fellows_allow_race(fellows, get->read->length, exchange->began_ms, clock_now_ms())) {
        exchange->check_ms = fellows_check_ms(fellows, get->read->length);
        return;
    }
    exchange->check_ms = 0;
    get->second = malloc(sizeof *get->second);
    if (get->second) {
        *get->second =
            (struct runner){.exchange = {.hooks = exchange->hooks, .site = exchange->site},
                            .get = get,
                            .running = true};
        ufs_count_race(get->quarry.ufs, get->end - get->next);
        http_start_beside(exchange, &get->second->exchange);
    }
}

/* The first to succeed ends the other. The first to fail leaves it to go on. */
static void done(struct http_exchange *exchange)
{
    struct runner *runner = runner_of(exchange);
    struct get *get = runner->get;
    struct runner *other = runner == &get->first ? get->second : &get->first;
    bool complete = get->next == get->end;

    runner->running = false;
    if (other && other->running) {
        if (complete)
            http_cancel(&other->exchange); /* whose done() ends the read */
        return;
    }
    if (complete) /* every byte was checked, whatever happened after the last */
        exchange->error.code = 0;
    if (complete && !get->second)
        fellows_note(&get->quarry.ufs->fellows, get->read->length, exchange->began_ms,
                     clock_now_ms());
    if (!complete && get->needs_convoy)
        convoy_take(&get->quarry, get->read, get->next);
    else
        ufs_read_done(get->quarry.ufs, get->read, &exchange->error);
    free(get->second);
    free(get);
}

void ranged_get(struct ufs *ufs, const struct get_dialect *dialect, struct ufs_read *read)
{
    static const struct http_hooks hooks = {.prepare = prepare,
                                            .accept = accept_reply,
                                            .receive = receive,
                                            .conclude = conclude,
                                            .check = check,
                                            .done = done};

    if (convoy_join(ufs, read))
        return;
    struct get *get = calloc(1, sizeof *get);
    if (!get) {
        error_no_memory(&read->error);
        ufs_read_done(ufs, read, &read->error);
        return;
    }
    get->first.exchange.hooks = &hooks;
    get->first.exchange.check_ms = fellows_check_ms(&ufs->fellows, read->length);
    get->first.get = get;
    get->first.running = true;
    get->quarry = (struct quarry){ufs, dialect, &read->file};
    get->read = read;
    get->next = read->offset;
    get->end = read->offset + read->length;
    ufs_http_start(ufs, &get->first.exchange);
}
