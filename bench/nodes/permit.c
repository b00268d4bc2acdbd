#include "bench/nodes/permit.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/path.h"
#include "base/text.h"
#include "ufs/source.h"

#define LOCAL_SCHEME "file://"

static const char modes[] = "cloud write read meta epochs net";

/* None names a file, serves the node's data to others, or chooses among the node's credentials. */
static const char *const flag_lists[] = {
    /* write, read and epochs */
    "dirs files size threads duration warmup block-size verify order reads scope seed direct "
    "keep-page-cache fsync preset shrink remove epochs accelerators batch step-time sample-size",
    /* meta */
    "read-only cached neighbour",
    /* net, whose nodes serve a pattern to holders of the key while it runs */
    "sweeps depth probe-size sizes depths queue-pairs inline-sizes tos background port",
    /* fsbench SOURCE, and its mount */
    "limit evict origin-delay origin-rate metadata-ttl replicas endpoint region no-sign-request "
    "requester-pays addressing-style list-encoding origin-fallback buffer-size prefetch direct-io "
    "cache-size cache-reserve eviction transport workers worker-timeout network-threads "
    "wait-workers wait-timeout cache-salt log-level verify",
    /* RDMA */
    "rdma-nics rdma-queue-pairs rdma-queue-depth rdma-inline rdma-signal-every rdma-poll "
    "rdma-spin-us rdma-tos rdma-chunk-size rdma-on-demand rdma-relaxed-ordering rdma-huge-pages "
    "cpus",
};

static bool list_has(const char *list, const char *word, size_t length)
{
    while (*list) {
        size_t size = strcspn(list, " ");

        if (size == length && memcmp(list, word, length) == 0)
            return true;
        list += size + (list[size] == ' ');
    }
    return false;
}

/* NULL if it is another flag. `start` is "--name=". */
static const char *value_of(const char *flag, const char *start)
{
    return text_starts_with(flag, start) ? flag + strlen(start) : NULL;
}

static int permit_flag(const char *flag, struct error *err)
{
    const char *workers = value_of(flag, "--workers=");
    const char *region = value_of(flag, "--region=");
    size_t length = strcspn(flag, "=");
    bool is_listed = false;

    for (size_t i = 0; text_starts_with(flag, "--") && i < ARRAY_SIZE(flag_lists); i++)
        is_listed |= list_has(flag_lists[i], flag + 2, length - 2);
    if (!is_listed || flag[length] != '=')
        return error_set(err, -EINVAL, "%.*s cannot go with --nodes, for no agent accepts it",
                         (int)MIN(length, 64), flag);
    if (workers && strchr(workers, '@'))
        return error_set(err, -EINVAL, "an agent reads no file of workers");
    /* It becomes part of a host's name. */
    if (region && region[strspn(region, "abcdefghijklmnopqrstuvwxyz0123456789-")])
        return error_set(err, -EINVAL, "--region has only small letters, digits and dashes");
    return 0;
}

int permit_command(const char *mode, const struct strings *flags, struct error *err)
{
    int rc = 0;

    if (!list_has(modes, mode, strlen(mode)))
        return error_set(err, -EINVAL, "an agent does not run %.64s", mode);
    for (size_t i = 0; rc == 0 && flags && i < flags->count; i++)
        rc = permit_flag(flags->items[i], err);
    return rc;
}

/*
 * A source is read with the node's rights, and so is all below it. An endpoint is sent the node's
 * signed requests, and a path behind it would lead to another bucket or service.
 */
static int permit_url(const struct confines *confines, const char *url, bool may_lie_below,
                      struct error *err)
{
    for (size_t i = 0; i < confines->urls->count; i++) {
        const char *allowed = confines->urls->items[i];
        size_t length = strlen(allowed);

        while (length > 0 && allowed[length - 1] == '/')
            length--;
        if (strncmp(url, allowed, length) != 0)
            continue;
        size_t slashes = strspn(url + length, "/");
        if (url[length + slashes] == '\0' || (may_lie_below && slashes > 0))
            return 0;
    }
    return error_set(err, -EACCES, "the agent was not started with --allow %.400s", url);
}

/* As realpath(), but the last names need not exist yet. */
static int resolve(const char *path, char real[PATH_MAX])
{
    char existing[PATH_MAX];

    if (snprintf(existing, sizeof existing, "%s", path) >= (int)sizeof existing)
        return -ENAMETOOLONG;
    while (!realpath(*existing ? existing : *path == '/' ? "/" : ".", real)) {
        if (errno != ENOENT || !*existing)
            return -errno;
        *(strrchr(existing, '/') ?: existing) = '\0';
    }
    for (const char *name = path + strlen(existing); *(name += strspn(name, "/"));) {
        int length = (int)strcspn(name, "/");
        size_t used = real[1] ? strlen(real) : 0;

        if (length == 2 && text_starts_with(name, ".."))
            return -ENOENT;
        if (snprintf(real + used, PATH_MAX - used, "/%.*s", length, name) >= (int)(PATH_MAX - used))
            return -ENAMETOOLONG;
        name += length;
    }
    return 0;
}

/* This gives a clear refusal. What holds against a link made later is trial_open(). */
static int permit_path(const struct confines *confines, const char *path, bool is_source,
                       struct strings *args, struct error *err)
{
    char real[PATH_MAX];

    int rc = resolve(path, real);
    if (rc < 0)
        return error_sys(err, rc, "%.400s", path);
    const char *below = path_below(confines->folder + 1, real + 1);
    if (!below)
        return error_set(err, -EACCES, "%.400s lies outside the agent's folder, %.400s", path,
                         confines->folder);
    return strings_add(args, err, "%s", is_source ? real : *below ? below : ".");
}

static int permit_operand(const struct confines *confines, const char *operand, bool is_source,
                          struct strings *args, struct error *err)
{
    size_t scheme = is_source ? source_scheme_length(operand) : 0;

    if (scheme == 0 || strncasecmp(operand, LOCAL_SCHEME, scheme) == 0)
        return permit_path(confines, operand + scheme, is_source, args, err);
    int rc = permit_url(confines, operand, true, err);
    return rc < 0 ? rc : strings_add(args, err, "%s", operand);
}

int permit_places(const struct confines *confines, const char *mode, const struct strings *flags,
                  const struct strings *operands, struct strings *args, struct error *err)
{
    int rc = permit_command(mode, flags, err);

    for (size_t i = 0; rc == 0 && i < flags->count; i++) {
        const char *endpoint = value_of(flags->items[i], "--endpoint=");

        if (endpoint)
            rc = permit_url(confines, endpoint, false, err);
    }
    for (size_t i = 0; rc == 0 && i < operands->count; i++)
        rc = permit_operand(confines, operands->items[i], strcmp(mode, "cloud") == 0, args, err);
    return rc;
}
