#include "ufs/manifest_fetch.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "ufs/await.h"
#include "ufs/manifest_parse.h"
#include "ufs/url.h"

#define TRIES_MAX 4            /* at a manifest that changes as it is read */
#define QUIET_MS INT64_C(1000) /* a file that has not changed for so long is taken to be whole */
#define DATE_GRAIN_S 2         /* a server may give two changes so close the same validators */

static int refuse_size(struct error *err)
{
    return error_set(err, -EFBIG, "it is larger than %" PRIu64 " GiB; divide it among sources",
                     MANIFEST_BYTES_MAX / GIB);
}

static bool is_same(const struct manifest_stamp *stamp, const struct manifest_stamp *other)
{
    return *stamp->text && strcmp(stamp->text, other->text) == 0;
}

/* A local file. */

static int stamp_file(const char *path, struct manifest_stamp *stamp, int64_t *quiet_ms,
                      struct error *err)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return error_sys(err, -errno, "cannot open it");
    if (!S_ISREG(status.st_mode))
        return error_set(err, -EINVAL, "it must be a regular file, which can be read again");
    if ((uint64_t)status.st_size > MANIFEST_BYTES_MAX)
        return refuse_size(err);
    (void)snprintf(stamp->text, sizeof stamp->text, "%ju %jd %" PRId64, (uintmax_t)status.st_ino,
                   (intmax_t)status.st_size, timespec_to_ns(status.st_ctim));
    *quiet_ms = MAX(clock_date_ns() - timespec_to_ns(status.st_ctim), 0) / NS_PER_MS;
    return 0;
}

/*
 * The kernel refuses a read lease on a file that is open for writing. A network filesystem refuses
 * one for other reasons too. Should the lease be broken, SIGURG is a signal that does nothing.
 */
static bool has_writer(const char *path)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct statfs filesystem;

    if (fd < 0)
        return false;
    bool is_local = fstatfs(fd, &filesystem) == 0 && filesystem.f_type != NFS_SUPER_MAGIC &&
                    filesystem.f_type != 0xff534d42 && filesystem.f_type != 0xfe534d42; /* SMB */
    bool found = is_local && fcntl(fd, F_SETSIG, SIGURG) == 0 &&
                 fcntl(fd, F_SETLEASE, F_RDLCK) < 0 && errno == EAGAIN;
    (void)close(fd);
    return found;
}

static int fetch_file(struct manifest_origin *origin, struct manifest_stamp *stamp, char **text,
                      struct error *err)
{
    const char *path = origin->location;
    struct manifest_stamp before;
    struct manifest_stamp after;
    int64_t quiet_ms;

    if (stamp_file(path, &before, &quiet_ms, err) < 0)
        return err->code;
    if (is_same(stamp, &before))
        return 0;
    /* At the start, a writer is likely to be the program that mounts, and to have finished. */
    if (origin->was_fetched && quiet_ms < ufs_settle_ms(origin->ufs) && has_writer(path))
        return error_set(err, -EBUSY, "it is still being written");
    if (quiet_ms < QUIET_MS)
        clock_sleep_ms(QUIET_MS - quiet_ms);
    int rc = text_read_file(path, MANIFEST_BYTES_MAX, text, err);
    if (rc == 0)
        rc = stamp_file(path, &after, &quiet_ms, err);
    if (rc == 0 && !is_same(&before, &after))
        rc = error_set(err, -ESTALE, "it is still being written");
    if (rc == 0)
        *stamp = before;
    return rc;
}

/* A file of the source's own store. */

int manifest_stat_file(struct ufs *ufs, const char *path, struct entry *entry,
                       char version[VERSION_LENGTH_MAX + 1], struct error *err)
{
    struct writer entries;

    ufs_await_query(ufs, ufs->ops->stat_file, QUERY_STAT, path, &entries, err);
    struct reader answer = reader_over(entries.data, entries.size);
    if (err->code == 0 && !entry_get(&answer, entry))
        error_set(err, -EIO, "the store says nothing of it");
    if (err->code == 0) {
        (void)snprintf(version, VERSION_LENGTH_MAX + 1, "%s", entry->version);
        entry->name = "";
        entry->version = version;
    }
    writer_free(&entries);
    return err->code;
}

static int read_stored(const struct manifest_origin *origin, const struct entry *entry, char **text,
                       struct error *err)
{
    struct ufs *ufs = origin->ufs;
    struct file_ref file = {ufs->source->store, origin->path, entry->version, entry->size};
    struct writer raw = {malloc(entry->size + 1), 0, entry->size + 1};

    if (!raw.data)
        return error_no_memory(err);
    if (ufs_await_read(ufs, ufs->ops->read, file, entry->size, &raw, err) == 0)
        return text_decode("it", &raw, text, err);
    writer_free(&raw);
    return err->code;
}

static int fetch_stored(struct manifest_origin *origin, struct manifest_stamp *stamp, char **text,
                        struct error *err)
{
    char version[VERSION_LENGTH_MAX + 1];
    struct manifest_stamp found;
    struct entry entry = {0};

    if (manifest_stat_file(origin->ufs, origin->path, &entry, version, err) < 0)
        return err->code;
    if (!S_ISREG(entry.mode))
        return error_set(err, -EINVAL, "it is a folder; name a file");
    if (entry.size > MANIFEST_BYTES_MAX)
        return refuse_size(err);
    (void)snprintf(found.text, sizeof found.text, "%" PRIu64 " %s", entry.size, version);
    if (is_same(stamp, &found))
        return 0;
    if (source_traits(origin->ufs->source->kind)->has_dated_versions &&
        llabs(http_site_now_s(&origin->ufs->site) - entry.mtime_ns / NS_PER_S) < DATE_GRAIN_S)
        *found.text = '\0';
    int rc = read_stored(origin, &entry, text, err);
    if (rc == 0)
        *stamp = found;
    return rc;
}

/* Any other URL, without credentials. Its stamp is the header that makes a GET conditional. */

struct download {
    struct http_exchange exchange;
    const char *url;
    const struct manifest_stamp *stamp;
    struct writer body;
    size_t furthest; /* that any attempt has come */
};

static struct download *download_of(struct http_exchange *exchange)
{
    return CONTAINER_OF(exchange, struct download, exchange);
}

static int prepare_download(struct http_exchange *exchange, struct http_request *request)
{
    struct download *download = download_of(exchange);

    download->body.size = 0;
    request->follow_redirects = true;
    url_put_encoded(&request->url, download->url, MANIFEST_URL_PUNCTUATION);
    if (*download->stamp->text)
        http_add_header(request, "%s", download->stamp->text);
    return 0;
}

static int accept_download(struct http_exchange *exchange)
{
    bool fits = exchange->reply.content_length <= (int64_t)MANIFEST_BYTES_MAX;

    if (http_reply_is_unframed(&exchange->reply))
        return error_set(&exchange->error, -EIO,
                         "the server gives no length, so a cut would go unseen; use a local copy");
    return fits ? 0 : refuse_size(&exchange->error);
}

static int receive_download(struct http_exchange *exchange, const void *bytes, size_t size)
{
    struct download *download = download_of(exchange);

    if (download->body.size + size > MANIFEST_BYTES_MAX)
        return refuse_size(&exchange->error);
    put_bytes(&download->body, bytes, size);
    if (download->body.size > download->furthest) {
        download->furthest = download->body.size;
        exchange->advanced = true;
    }
    return download->body.failed ? error_no_memory(&exchange->error) : 0;
}

static int conclude_download(struct http_exchange *exchange)
{
    long status = exchange->reply.status;

    if (status == 200 || (status == 304 && *download_of(exchange)->stamp->text))
        return 0;
    return http_reply_refusal(&exchange->reply, &exchange->error);
}

static struct manifest_stamp stamp_reply(const struct http_reply *reply)
{
    struct manifest_stamp stamp = {""};
    time_t modified = reply->modified_s;
    struct tm date;

    if (reply->modified_s != HTTP_UNKNOWN && reply->date_s - reply->modified_s < DATE_GRAIN_S)
        return stamp;
    if (*reply->etag && !reply->etag_is_weak)
        (void)snprintf(stamp.text, sizeof stamp.text, "If-None-Match: \"%s\"", reply->etag);
    else if (reply->modified_s != HTTP_UNKNOWN && gmtime_r(&modified, &date))
        (void)strftime(stamp.text, sizeof stamp.text, "If-Modified-Since: %a, %d %b %Y %T GMT",
                       &date);
    return stamp;
}

static int fetch_url(struct manifest_origin *origin, struct manifest_stamp *stamp, char **text,
                     struct error *err)
{
    static const struct http_hooks hooks = {.prepare = prepare_download,
                                            .accept = accept_download,
                                            .receive = receive_download,
                                            .conclude = conclude_download};
    struct download download = {.exchange = {.hooks = &hooks, .site = &origin->site},
                                .url = origin->location,
                                .stamp = stamp};

    int rc = ufs_await_exchange(origin->ufs, ufs_http_start, &download.exchange, err);
    if (rc == 0 && download.exchange.reply.status == 200) {
        rc = text_decode("it", &download.body, text, err);
        if (rc == 0)
            *stamp = stamp_reply(&download.exchange.reply);
    }
    writer_free(&download.body);
    if (rc == -EACCES)
        return error_wrap(err, "it is outside the source's store, so it gets no credentials");
    return rc;
}

int manifest_fetch(struct manifest_origin *origin, struct manifest_stamp *stamp, char **text,
                   struct error *err)
{
    int rc = -ESTALE;

    for (int tries = 0; rc == -ESTALE && tries < TRIES_MAX; tries++) {
        *text = NULL;
        if (origin->path)
            rc = fetch_stored(origin, stamp, text, err);
        else if (manifest_is_url(origin->location))
            rc = fetch_url(origin, stamp, text, err);
        else
            rc = fetch_file(origin, stamp, text, err);
        if (rc < 0)
            free(*text);
    }
    origin->was_fetched |= rc == 0;
    return rc;
}

static int place_url(struct manifest_origin *origin, struct error *err)
{
    const struct source *source = origin->ufs->source;
    char *url = origin->location;
    bool is_web = strncasecmp(url, "http", 4) == 0;
    struct web_address address;
    char *path;

    if (is_web && url_parse(url, &address, err) < 0)
        return err->code;
    (void)snprintf(origin->name, sizeof origin->name, "%.*s", (int)strcspn(url, "?"), url);
    if (manifest_parse_url(source, url, &path, &origin->signature, err) < 0)
        return err->code;
    if (path && !path_is_valid(path))
        return error_set(err, -EINVAL, "its URL must name a file, with no \"//\" or \"..\"");
    if (!path && !is_web)
        return error_set(err, -EINVAL,
                         "a manifest is a file, an http(s) URL, or s3:// in the source's bucket");
    origin->path = path;
    return 0;
}

int manifest_origin_init(struct manifest_origin *origin, struct ufs *ufs, struct error *err)
{
    const char *location = ufs->source->settings.manifest;

    if (strncasecmp(location, "file://", 7) == 0)
        location += 7;
    origin->ufs = ufs;
    origin->site.ca_bundle = ufs->site.ca_bundle;
    origin->site.proxy = ufs->site.proxy;
    origin->location = strdup(location);
    if (!origin->location)
        return error_no_memory(err);
    if (manifest_is_url(location))
        return place_url(origin, err);
    (void)snprintf(origin->name, sizeof origin->name, "%s", location);
    return 0;
}

void manifest_origin_free(struct manifest_origin *origin)
{
    free(origin->location);
}
