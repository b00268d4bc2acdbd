/* Through an exec it goes as WARMFS_ESTATE="VERSION PID GENERATION NAME=FD...". */
#include "base/estate.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"

#define VARIABLE "WARMFS_ESTATE"
#define VERSION 1
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyz-"
#define FIRST_FD 3

struct item {
    char name[ESTATE_NAME_MAX + 1]; /* empty if the place is free */
    int fd;
};

struct estate {
    uint64_t generation;
    _Atomic bool is_passing;

    pthread_mutex_t lock; /* over the rest; held while copying, so that both agree on the order */
    estate_copier *copy;
    void *copy_arg;
    struct item items[ESTATE_ITEMS_MAX];
};

struct estate *estate_create(void)
{
    struct estate *estate = calloc(1, sizeof *estate);

    if (estate)
        pthread_mutex_init(&estate->lock, NULL);
    return estate;
}

void estate_free(struct estate *estate)
{
    if (!estate)
        return;
    for (size_t i = 0; i < ESTATE_ITEMS_MAX; i++)
        if (*estate->items[i].name)
            close(estate->items[i].fd);
    pthread_mutex_destroy(&estate->lock);
    free(estate);
}

uint64_t estate_generation(const struct estate *estate)
{
    return estate ? estate->generation : 0;
}

bool estate_is_passing(const struct estate *estate)
{
    return estate && estate->is_passing;
}

void estate_begin_passing(struct estate *estate)
{
    estate->is_passing = true;
}

void estate_advance(struct estate *estate)
{
    estate->generation++;
    estate->is_passing = false;
}

void estate_set_copier(struct estate *estate, estate_copier *copy, void *arg)
{
    pthread_mutex_lock(&estate->lock);
    estate->copy = copy;
    estate->copy_arg = arg;
    pthread_mutex_unlock(&estate->lock);
}

static struct item *find(struct estate *estate, const char *name)
{
    for (size_t i = 0; i < ESTATE_ITEMS_MAX; i++)
        if (strcmp(estate->items[i].name, name) == 0)
            return &estate->items[i];
    return NULL;
}

int estate_get(struct estate *estate, const char *name)
{
    int fd = -ENOENT;

    if (!estate)
        return fd;
    pthread_mutex_lock(&estate->lock);
    const struct item *item = find(estate, name);
    if (item && (fd = fcntl(item->fd, F_DUPFD_CLOEXEC, FIRST_FD)) < 0)
        fd = -errno;
    pthread_mutex_unlock(&estate->lock);
    return fd;
}

/* Takes `fd` if it succeeds. */
static int place(struct estate *estate, const char *name, int fd, struct error *err)
{
    size_t length = strlen(name);

    if (length == 0 || length > ESTATE_NAME_MAX || strspn(name, NAME_LETTERS) != length)
        return error_set(err, -EINVAL, "nothing can be kept under the name '%s'", name);
    struct item *item = find(estate, name) ?: find(estate, "");
    if (!item)
        return error_set(err, -ENOSPC, "there is no place to keep '%s'", name);
    if (estate->copy && estate->copy(estate->copy_arg, name, fd, err) < 0)
        return err->code;
    if (*item->name)
        close(item->fd);
    memcpy(item->name, name, length + 1);
    item->fd = fd;
    return 0;
}

int estate_put(struct estate *estate, const char *name, int fd, struct error *err)
{
    if (!estate)
        return 0;
    int own = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_FD);
    if (own < 0)
        return error_sys(err, -errno, "cannot keep '%s'", name);
    pthread_mutex_lock(&estate->lock);
    int rc = place(estate, name, own, err);
    pthread_mutex_unlock(&estate->lock);
    if (rc < 0)
        close(own);
    return rc;
}

void estate_remove(struct estate *estate, const char *name)
{
    struct error ignored; /* a holder that cannot be reached starts no heir */

    if (!estate)
        return;
    pthread_mutex_lock(&estate->lock);
    struct item *item = *name ? find(estate, name) : NULL;
    if (item && estate->copy)
        (void)estate->copy(estate->copy_arg, name, -1, &ignored);
    if (item) {
        close(item->fd);
        *item->name = '\0';
    }
    pthread_mutex_unlock(&estate->lock);
}

int estate_put_bytes(struct estate *estate, const char *name, const void *bytes, size_t size,
                     struct error *err)
{
    if (!estate)
        return 0;
    errno = ENOSPC; /* of a short write */
    int fd = memfd_create("warmfs-estate", MFD_CLOEXEC);
    int rc = fd >= 0 && write(fd, bytes, size) == (ssize_t)size
                 ? estate_put(estate, name, fd, err)
                 : error_sys(err, -errno, "cannot keep '%s'", name);
    if (fd >= 0)
        close(fd);
    return rc;
}

static int read_whole(int fd, char **out, size_t *size)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return -errno;
    *size = (size_t)status.st_size;
    char *bytes = calloc(1, *size + 1);
    if (!bytes)
        return -ENOMEM;
    if (pread(fd, bytes, *size, 0) != status.st_size) {
        free(bytes);
        return -EIO;
    }
    *out = bytes;
    return 0;
}

int estate_get_bytes(struct estate *estate, const char *name, char **out, size_t *size,
                     struct error *err)
{
    int fd = estate_get(estate, name);
    int rc = fd < 0 ? fd : read_whole(fd, out, size);

    if (fd >= 0)
        close(fd);
    return rc < 0 ? error_sys(err, rc, "cannot take over '%s'", name) : 0;
}

static bool holds(const struct estate *estate, int fd)
{
    for (size_t i = 0; estate && i < ESTATE_ITEMS_MAX; i++)
        if (*estate->items[i].name && estate->items[i].fd == fd)
            return true;
    return false;
}

void estate_close_others(const struct estate *estate, int spared)
{
    int last = spared;

    for (size_t i = 0; estate && i < ESTATE_ITEMS_MAX; i++)
        if (*estate->items[i].name)
            last = MAX(last, estate->items[i].fd);
    for (int fd = FIRST_FD; fd < last; fd++)
        if (fd != spared && !holds(estate, fd))
            close(fd);
    closefrom(last + 1);
}

int estate_export(struct estate *estate, struct error *err)
{
    char text[64 + ESTATE_ITEMS_MAX * (ESTATE_NAME_MAX + 16)];
    int length =
        snprintf(text, sizeof text, "%d %d %" PRIu64, VERSION, getpid(), estate->generation);

    for (size_t i = 0; i < ESTATE_ITEMS_MAX; i++) {
        const struct item *item = &estate->items[i];

        if (!*item->name)
            continue;
        if (fcntl(item->fd, F_SETFD, 0) < 0)
            return error_sys(err, -errno, "cannot pass on '%s'", item->name);
        length +=
            snprintf(text + length, sizeof text - (size_t)length, " %s=%d", item->name, item->fd);
    }
    return setenv(VARIABLE, text, 1) < 0 ? error_no_memory(err) : 0;
}

int estate_exported(struct estate *estate, const char *name)
{
    const struct item *item = find(estate, name);

    return item ? item->fd : -ENOENT;
}

static int parse(struct estate *estate, char *text, struct error *err)
{
    uint64_t version = strtoull(text, &text, 10);

    if (version != VERSION)
        return error_set(err, -EPROTO,
                         "cannot take over from a release with estate format %" PRIu64, version);
    if (strtol(text, &text, 10) != getpid()) /* it was meant for an ancestor */
        return 0;
    estate->generation = strtoull(text, &text, 10);
    for (char *word; (word = strtok_r(text, " ", &text));) {
        const char *name = strsep(&word, "=");
        int fd = word ? (int)strtol(word, NULL, 10) : -1;

        if (fd < FIRST_FD || fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
            return error_sys(err, -EBADF, "cannot take over '%s'", name);
        if (place(estate, name, fd, err) < 0)
            return err->code;
    }
    return 0;
}

int estate_import(struct estate **out, struct error *err)
{
    const char *given = getenv(VARIABLE);
    char *text = given ? strdup(given) : NULL;
    struct estate *estate = estate_create();

    int rc = !estate || (given && !text) ? error_no_memory(err) : 0;
    if (rc == 0 && text)
        rc = parse(estate, text, err);
    free(text);
    (void)unsetenv(VARIABLE);
    if (rc < 0)
        estate_free(estate);
    else
        *out = estate;
    return rc;
}
