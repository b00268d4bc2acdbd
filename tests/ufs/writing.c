#include "tests/ufs/writing.h"

#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/proc.h"
#include "base/text.h"
#include "ufs/url.h"

const char *store_path(const struct store *store, const char *name)
{
    const char *prefix = store->sources.items->prefix;

    return *name ? path_in(prefix, "%s", name) : prefix;
}

const char *store_version(struct store *store, const char *name)
{
    struct found found;
    struct error err;

    assert_ok(store_stat(store, name, &found, &err), err);
    return path_in(".", "%s", found.version) + 2;
}

void staged_open(struct staged *staged, struct store *store, const char *name)
{
    const char *folder = temp_folder();
    struct error err;

    *staged = (struct staged){store, name, path_in(folder, "journal"),
                              open(path_in(folder, "data"), O_RDWR | O_CREAT, 0600), folder};
    cr_assert_geq(staged->fd, 0);
    const struct upload_config config = {store_path(store, name), staged->fd, staged->journal};
    assert_ok(upload_create(store->ufs, &config, &staged->upload, &err), err);
}

void staged_write(struct staged *staged, uint64_t seed, uint64_t offset, uint64_t size)
{
    static char chunk[MIB];

    for (uint64_t at = offset; at < offset + size; at += sizeof chunk) {
        size_t length = MIN(offset + size - at, sizeof chunk);
        pattern_fill(seed, at, chunk, length);
        cr_assert_eq(pwrite(staged->fd, chunk, length, (off_t)at), (ssize_t)length);
        upload_note_write(staged->upload, at, length);
    }
}

void staged_resize(struct staged *staged, uint64_t size)
{
    cr_assert_eq(ftruncate(staged->fd, (off_t)size), 0);
    upload_note_resize(staged->upload, size);
}

static uint64_t size_of(int fd)
{
    struct stat status;

    cr_assert_eq(fstat(fd, &status), 0);
    return (uint64_t)status.st_size;
}

int staged_publish(struct staged *staged, const struct attributes *attributes, struct error *err)
{
    return upload_publish(staged->upload, size_of(staged->fd), attributes, &staged->stored, err);
}

static void read_whole(int fd, struct writer *out)
{
    char chunk[64 * KIB];

    for (ssize_t size; (size = pread(fd, chunk, sizeof chunk, (off_t)out->size)) > 0;)
        put_bytes(out, chunk, (size_t)size);
}

static bool fetch(const struct store *store, const char *name, struct writer *out)
{
    if (store->kind == STORE_S3) {
        long status = store_request(&(struct store_request){"GET", store_url(store, name)}, out);
        cr_assert(status == 200 || status == 404, "GET %s: HTTP %ld", name, status);
        return status == 200;
    }
    int fd = open(path_in(store->folder, "%s", name), O_RDONLY);
    if (fd < 0)
        return false;
    read_whole(fd, out);
    close(fd);
    return true;
}

void staged_finish(struct staged *staged)
{
    struct writer wanted = {0}, got = {0};
    struct found found;
    struct error err;

    assert_ok(staged_publish(staged, NO_ATTRIBUTES, &err), err);
    read_whole(staged->fd, &wanted);
    cr_assert(fetch(staged->store, staged->name, &got));
    cr_assert_eq(got.size, wanted.size);
    cr_assert(got.size == 0 || memcmp(got.data, wanted.data, got.size) == 0, "a byte is wrong");
    assert_ok(store_stat(staged->store, staged->name, &found, &err), err);
    cr_assert_str_eq(staged->stored.entry.version, found.version);
    cr_assert(staged->stored.entry.size == found.size && staged->stored.entry.mode == found.mode);
    writer_free(&wanted);
    writer_free(&got);
    staged_close(staged);
}

void staged_close(struct staged *staged)
{
    upload_free(staged->upload);
    close(staged->fd);
    cr_assert_eq(store_unfinished(staged->store, staged->name), 0);
    cr_assert_neq(access(staged->journal, F_OK), 0);
    if (staged->store->kind == STORE_LOCAL)
        cr_assert_eq(count_descriptors(staged->store->folder), 0);
}

static void on_copied(struct ufs_move *move, const char *below, const char *old_version,
                      const char *new_version)
{
    struct moving *moving = CONTAINER_OF(move, struct moving, move);

    cr_assert_eq(moving->arrivals, 0);
    cr_assert_str_neq(old_version, new_version);
    moving->copies++;
    (void)snprintf(moving->below, sizeof moving->below, "%s", below);
    (void)snprintf(moving->new_version, sizeof moving->new_version, "%s", new_version);
}

static void on_arrived(struct ufs_move *move)
{
    struct moving *moving = CONTAINER_OF(move, struct moving, move);

    moving->arrivals++;
    moving->witness_was_there = moving->witness && store_has(moving->store, moving->witness);
    if (moving->on_arrival)
        moving->on_arrival(moving->store);
}

static void name_journal(struct ufs_move *move, char out[PATH_MAX])
{
    (void)snprintf(out, PATH_MAX, "%s", CONTAINER_OF(move, struct moving, move)->journal);
}

int store_move(struct store *store, const char *from, const char *to, const char *version,
               struct moving *moving, struct error *err)
{
    moving->move = (struct ufs_move){store_path(store, from),
                                     store_path(store, to),
                                     version,
                                     on_copied,
                                     on_arrived,
                                     moving->journal ? name_journal : NULL};
    moving->store = store;
    int rc = ufs_move(store->ufs, &moving->move, err);
    cr_assert(rc < 0 || moving->arrivals == 1);
    return rc;
}

bool store_has(const struct store *store, const char *name)
{
    struct writer bytes = {0};
    bool is_there = fetch(store, name, &bytes);

    writer_free(&bytes);
    return is_there;
}

bool store_holds(const struct store *store, const char *name, uint64_t seed, size_t size)
{
    struct writer bytes = {0};
    bool is_right = fetch(store, name, &bytes) && bytes.size == size &&
                    pattern_matches(seed, 0, bytes.data, size);

    writer_free(&bytes);
    return is_right;
}

/* Asks the bucket, with a query that has a %s for the name's key. The reply is the caller's. */
static char *ask_bucket(const struct store *store, const char *format, const char *name)
{
    const char *bucket =
        path_in(require_env("WARMFS_TEST_S3_ENDPOINT"), "%s", require_env("WARMFS_TEST_S3_BUCKET"));
    struct writer key = {0}, reply = {0};

    url_put_encoded(&key, store_path(store, name), "");
    put_u8(&key, '\0');
    const char *url = path_in(bucket, format, key.data);
    cr_assert_eq(store_request(&(struct store_request){"GET", url}, &reply), 200, "%s", url);
    writer_free(&key);
    return (char *)reply.data;
}

static int count_and_free(char *text, const char *word)
{
    int count = 0;

    for (const char *at = text; (at = strstr(at, word)); at++)
        count++;
    free(text);
    return count;
}

int store_unfinished(const struct store *store, const char *name)
{
    glob_t found = {0};

    if (store->kind == STORE_S3)
        return count_and_free(ask_bucket(store, "?prefix=%s&uploads=", name), "<UploadId>");
    (void)glob(path_in(store->folder, ".warmfs*"), 0, NULL, &found);
    int count = (int)found.gl_pathc;
    globfree(&found);
    return count;
}

int store_count_keys(const struct store *store, const char *folder)
{
    return count_and_free(ask_bucket(store, "?list-type=2&prefix=%s%%2F", folder), "<Key>");
}

static uint64_t bytes_in_parts(const struct staged *staged)
{
    char *uploads = ask_bucket(staged->store, "?prefix=%s&uploads=", staged->name);
    const char *id = strstr(uploads, "<UploadId>");
    struct writer reply = {0};
    uint64_t bytes = 0;
    char url[1024];

    if (id) {
        id += strlen("<UploadId>");
        (void)snprintf(url, sizeof url, "%s?uploadId=%.*s", store_url(staged->store, staged->name),
                       (int)strcspn(id, "<"), id);
        cr_assert_eq(store_request(&(struct store_request){"GET", url}, &reply), 200);
        for (const char *at = (char *)reply.data; (at = strstr(at, "<Size>")); at++)
            bytes += strtoull(at + strlen("<Size>"), NULL, 10);
    }
    writer_free(&reply);
    free(uploads);
    return bytes;
}

/* The temporary is found among this process's descriptors, as it may have no name. */
uint64_t staged_bytes_sent(const struct staged *staged)
{
    char target[PATH_MAX];
    struct stat status;

    if (staged->store->kind == STORE_S3)
        return bytes_in_parts(staged);
    for (int fd = 0; fd < 256; fd++) {
        ssize_t length = readlink(proc_fd_path(fd).text, target, sizeof target - 1);
        target[MAX(length, 0)] = '\0';
        if (text_starts_with(target, staged->store->folder) &&
            stat(proc_fd_path(fd).text, &status) == 0 && S_ISREG(status.st_mode))
            return (uint64_t)status.st_blocks * 512;
    }
    return 0;
}
