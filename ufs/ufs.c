/* Opening and requests, as far as they are the same for every kind of under-store. */
#include <stdlib.h>
#include <string.h>

#include "ufs/backend.h"
#include "ufs/manifest.h"
#include "ufs/opener.h"
#include "ufs/survey.h"

int ufs_blame(const struct ufs *ufs, const char *path, struct error *err)
{
    char url[SOURCE_URL_MAX];

    if (err->code == -ENOMEM)
        err->code = -EIO;
    origin_meter_note_error(ufs_meter(ufs), err->code);
    source_format_url(url, ufs->source->store, path);
    return error_wrap(err, "%.400s", url);
}

static int start(struct ufs *ufs, bool probes, struct error *err)
{
    const struct source_settings *settings = &ufs->source->settings;
    const char *bundle = getenv("SSL_CERT_FILE");

    ufs->site.ca_bundle =
        settings->ca_bundle ? settings->ca_bundle : (bundle && *bundle ? bundle : NULL);
    ufs->site.proxy =
        settings->proxy && strcmp(settings->proxy, "none") == 0 ? "" : settings->proxy;
    int rc = ufs->ops->open ? ufs->ops->open(ufs, err) : 0;
    if (rc == 0 && settings->rw)
        rc = ufs_engine_allow_changes(ufs->engine, err);
    if (rc < 0)
        return rc;
    if (settings->manifest)
        return manifest_open(ufs, err);
    return probes ? ufs->ops->probe(ufs, err) : 0;
}

static void close_back_end(struct ufs *ufs)
{
    if (ufs->manifest)
        manifest_close(ufs->manifest);
    if (ufs->ops->close)
        ufs->ops->close(ufs);
    ufs->manifest = NULL;
    memset(ufs + 1, 0, ufs->ops->state_size - sizeof *ufs);
}

int ufs_try_opening(struct ufs *ufs, struct error *err)
{
    ufs->is_resumed = true;
    int rc = start(ufs, source_traits(ufs->source->kind)->needs_probe, err);
    if (rc < 0)
        close_back_end(ufs);
    return rc;
}

static struct ufs *create(struct ufs_engine *engine, const struct source *source)
{
    static const struct ufs_ops *const kinds[] = {
        [SOURCE_S3] = &s3_ops, [SOURCE_HTTP] = &web_ops, [SOURCE_LOCAL] = &local_ops};
    struct ufs *ufs = calloc(1, kinds[source->kind]->state_size);

    if (ufs)
        *ufs = (struct ufs){.ops = kinds[source->kind], .engine = engine, .source = source};
    return ufs;
}

int ufs_open(struct ufs_engine *engine, const struct source *source, struct ufs **out,
             struct error *err)
{
    struct ufs *ufs = create(engine, source);

    if (!ufs)
        return error_no_memory(err);
    if (start(ufs, true, err) < 0) {
        int rc = ufs_blame(ufs, source->prefix, err);
        ufs_close(ufs);
        return rc;
    }
    *out = ufs;
    return 0;
}

int ufs_open_later(struct ufs_engine *engine, const struct source *source, struct ufs **out,
                   struct error *err)
{
    if (ufs_engine_allow_late_opens(engine, err) < 0)
        return err->code;

    struct ufs *ufs = create(engine, source);
    if (!ufs || !(ufs->opener = opener_start(ufs))) {
        free(ufs);
        return error_no_memory(err);
    }
    *out = ufs;
    return 0;
}

int ufs_reload(struct ufs *ufs, struct error *err)
{
    if (opener_is_open(ufs->opener) && ufs->ops->reload && ufs->ops->reload(ufs, err) < 0)
        return ufs_blame(ufs, ufs->source->prefix, err);
    return 0;
}

bool ufs_clock_ahead_s(const struct ufs *ufs, int64_t *ahead_s)
{
    *ahead_s = ufs->site.clock_ahead_s;
    return ufs->site.has_told_time;
}

void ufs_close(struct ufs *ufs)
{
    opener_free(ufs->opener);
    close_back_end(ufs);
    memo_clear(&ufs->memo);
    free(ufs);
}

static int check_path(const struct ufs *ufs, const char *path, struct error *err)
{
    if (!path_is_valid(path) || !path_below(ufs->source->prefix, path))
        return error_set(err, -EACCES, "it lies outside the source");
    return 0;
}

void ufs_query(struct ufs *ufs, struct query *query)
{
    if (query->kind == QUERY_STAT && query->max_age_ms == 0) /* it is thought to have changed */
        survey_forget(ufs, query->path);
    if (check_path(ufs, query->path, &query->error) < 0)
        ufs_query_done(ufs, query, &query->error);
    else if (!opener_is_open(ufs->opener))
        opener_hold_query(ufs->opener, query);
    else if (ufs->manifest)
        manifest_query(ufs->manifest, query);
    else if (query->kind == QUERY_STAT)
        ufs->ops->stat(ufs, query);
    else
        ufs->ops->list(ufs, query);
}

void ufs_query_done(const struct ufs *ufs, struct query *query, const struct error *outcome)
{
    if (outcome->code < 0 && outcome != &query->error)
        query->error = *outcome;
    if (query->error.code == 0 && query->entries.failed)
        error_no_memory(&query->error);
    if (query->error.code < 0)
        ufs_blame(ufs, query->path, &query->error);
    query->done(query);
}

void ufs_read(struct ufs *ufs, struct ufs_read *read)
{
    read->error.code = 0;
    read->placed_ms = 0;
    if (read->offset > read->file.size || read->length > read->file.size - read->offset)
        error_set(&read->error, -EIO, "the read lies beyond the end of the file");
    else
        check_path(ufs, read->file.path, &read->error);

    if (read->error.code < 0 || read->length == 0)
        ufs_read_done(ufs, read, &read->error);
    else if (!opener_is_open(ufs->opener))
        opener_hold_read(ufs->opener, read);
    else
        ufs->ops->read(ufs, read);
}

void ufs_read_advance(const struct ufs *ufs, struct ufs_read *read, const void *bytes, size_t size)
{
    ufs_meter(ufs)->bytes += size;
    read->progress(read, bytes, size);
}

void ufs_read_done(const struct ufs *ufs, struct ufs_read *read, const struct error *outcome)
{
    if (outcome->code < 0) {
        if (outcome != &read->error)
            read->error = *outcome;
        if (read->error.code == -ENOENT)
            read->error.code = -ESTALE;
        ufs_blame(ufs, read->file.path, &read->error);
    }
    read->done(read);
}
