#include "ufs/await.h"

#include "base/thread.h"
#include "ufs/backend.h"

struct awaited_query {
    struct query query;
    struct latch done;
};

struct awaited_read {
    struct ufs_read read;
    struct writer *out;
    struct latch done;
};

struct awaited_exchange {
    struct http_hooks hooks;
    struct latch done;
};

static void end_query(struct query *query)
{
    latch_open(&CONTAINER_OF(query, struct awaited_query, query)->done);
}

int ufs_await_query(struct ufs *ufs, query_starter *start, enum query_kind kind, const char *path,
                    struct writer *entries, struct error *err)
{
    struct awaited_query awaited = {{kind, ufs->source->store, path, "", .done = end_query},
                                    LATCH_INIT};

    start(ufs, &awaited.query);
    latch_wait(&awaited.done);
    *entries = awaited.query.entries;
    *err = awaited.query.error;
    awaited.query.entries = (struct writer){0};
    query_clear(&awaited.query);
    return err->code;
}

static void keep_bytes(struct ufs_read *read, const void *bytes, size_t size)
{
    put_bytes(CONTAINER_OF(read, struct awaited_read, read)->out, bytes, size);
}

static void end_read(struct ufs_read *read)
{
    latch_open(&CONTAINER_OF(read, struct awaited_read, read)->done);
}

int ufs_await_read(struct ufs *ufs, read_starter *start, struct file_ref file, uint64_t length,
                   struct writer *out, struct error *err)
{
    struct awaited_read awaited = {
        {.file = file, .length = length, .progress = keep_bytes, .done = end_read},
        out,
        LATCH_INIT};

    if (length > 0) {
        start(ufs, &awaited.read);
        latch_wait(&awaited.done);
    }
    *err = awaited.read.error;
    return err->code == 0 && out->failed ? error_no_memory(err) : err->code;
}

static void end_exchange(struct http_exchange *exchange)
{
    latch_open(&CONTAINER_OF(exchange->hooks, struct awaited_exchange, hooks)->done);
}

int ufs_await_exchange(const struct ufs *ufs, exchange_starter *start,
                       struct http_exchange *exchange, struct error *err)
{
    const struct http_hooks *own = exchange->hooks;
    struct awaited_exchange awaited = {*own, LATCH_INIT};

    awaited.hooks.done = end_exchange;
    exchange->hooks = &awaited.hooks;
    start(ufs, exchange);
    latch_wait(&awaited.done);
    exchange->hooks = own;
    if (exchange->error.code < 0)
        *err = exchange->error;
    return exchange->error.code;
}
