#include "cli/errands.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/anchor.h"

#define FIELDS_BYTES 32
#define ADD_HEAD_BYTES 16 /* without the anchor's name */

static int ask(const struct errand_mount *mount, int fd, enum control_question question,
               const struct writer *fields, json_t **answer, struct error *err)
{
    return control_call(fd, mount->name, question, fields, answer, err);
}

static int hand_over(struct errands *errands, struct error *err)
{
    uint8_t memory[CONTROL_ANSWER_BYTES];
    struct writer fields = writer_over(memory, sizeof memory);
    json_t *answer = NULL;

    if (errands->path_count == 0)
        return 0;
    if (errands->paths.failed)
        return error_no_memory(err);
    put_u64(&fields, errands->anchor_mount->job);
    put_string(&fields, errands->anchor_name);
    put_u16(&fields, errands->path_count);
    put_bytes(&fields, errands->paths.data, errands->paths.size);
    errands->paths.size = errands->path_count = 0;
    int rc = ask(errands->anchor_mount, errands->anchor, CONTROL_JOB_ADD, &fields, &answer, err);
    json_decref(answer);
    return rc;
}

static int drop_anchor(struct errands *errands, struct error *err)
{
    int rc = hand_over(errands, err);

    if (errands->anchor_mount)
        (void)close(errands->anchor);
    errands->anchor_mount = NULL;
    return rc;
}

static int add_from_anchor(struct errands *errands, const char *rest, struct error *err)
{
    size_t size =
        ADD_HEAD_BYTES + strlen(errands->anchor_name) + errands->paths.size + strlen(rest);

    if (size + ADD_HEAD_BYTES > CONTROL_ANSWER_BYTES && hand_over(errands, err) < 0)
        return err->code;
    put_string(&errands->paths, rest);
    errands->path_count++;
    return 0;
}

/* -ENOTTY if it is another FUSE filesystem's. */
static int open_job(struct errands *errands, int fd, const char *name, dev_t device,
                    struct error *err)
{
    uint8_t memory[FIELDS_BYTES];
    struct writer fields = writer_over(memory, sizeof memory);
    json_t *answer = NULL;

    if (errands->count == ERRAND_MOUNTS_MAX)
        return error_set(err, -E2BIG, "give paths in %d mounts at most", ERRAND_MOUNTS_MAX);
    put_u8(&fields, (uint8_t)errands->kind);
    put_u8(&fields, errands->is_list);
    if (control_call_with_key(fd, name, errands->keys, CONTROL_JOB_OPEN, &fields, &answer, err) < 0)
        return err->code;

    struct errand_mount *mount = &errands->mounts[errands->count++];
    *mount = (struct errand_mount){device, fcntl(fd, F_DUPFD_CLOEXEC, 0), strdup(name),
                                   control_count(answer, "job")};
    json_decref(answer);
    if (mount->fd < 0)
        return error_sys(err, -errno, "%s", name);
    return mount->name ? 0 : error_no_memory(err);
}

static struct errand_mount *mount_on(struct errands *errands, dev_t device)
{
    for (size_t i = 0; i < errands->count; i++)
        if (errands->mounts[i].device == device)
            return &errands->mounts[i];
    return NULL;
}

/* Returns 1 if `name` has become the anchor, and 0 with the reason in `why_not` if it cannot. */
static int try_anchor(struct errands *errands, const char *name, int *why_not, struct error *err)
{
    struct stat attributes;
    int fd = stat(name, &attributes) < 0 ? -errno : 0;

    if (fd == 0 && !mount_on(errands, attributes.st_dev))
        fd = control_open(name);
    else if (fd == 0 && (fd = open(name, CONTROL_OPEN_FLAGS)) < 0)
        fd = -errno;
    if (fd == -ENOTCONN)
        return error_set(err, fd, "the daemon behind %s has ended; unmount it and mount it again",
                         name);
    *why_not = MIN(fd, 0);
    if (fd < 0)
        return 0;

    int rc = mount_on(errands, attributes.st_dev)
                 ? 0
                 : open_job(errands, fd, name, attributes.st_dev, err);
    if (rc == 0)
        rc = drop_anchor(errands, err);
    if (rc < 0) {
        (void)close(fd);
        *why_not = rc;
        return rc == -ENOTTY ? 0 : rc;
    }
    errands->anchor_mount = mount_on(errands, attributes.st_dev);
    errands->anchor = fd;
    (void)snprintf(errands->anchor_name, sizeof errands->anchor_name, "%s", name);
    return 1;
}

/* A mount has no symbolic links, so only ".." can lead out of it. `path` is tidy. */
static const char *below_anchor(const struct errands *errands, const char *path, size_t plain_from)
{
    const char *name = errands->anchor_name;

    if (!errands->anchor_mount)
        return NULL;
    if (strcmp(name, "/") == 0)
        return plain_from == 0 ? path + (*path == '/') : NULL;
    if (text_starts_with(path, "./") && name[0] != '/' && strcmp(name, ".") != 0) {
        path += 2;
        plain_from -= MIN(plain_from, 2U);
    }
    return strlen(name) >= plain_from ? path_below(name, path) : NULL;
}

/* Anchors at the first part of the path that is in a mount and can be opened. Returns as
 * try_anchor(). */
static int find_anchor(struct errands *errands, char *path, size_t plain_from, int *why_not,
                       struct error *err)
{
    for (char *end = path + plain_from;; end = strchrnul(end + 1, '/')) {
        char was = *end;

        *end = '\0';
        int rc = try_anchor(errands,
                            text_starts_with(path, "./") ? path + 2
                            : *path                      ? path
                                                         : "/",
                            why_not, err);
        *end = was;
        if (rc != 0 || !was || (*why_not != -ENOTTY && *why_not != -EACCES))
            return rc;
    }
}

static void add_stray(struct errands *errands, const char *path, int why_not)
{
    const char *cause = why_not == -ENOTTY   ? "it is not in a warmfs mount"
                        : why_not == -ENOENT ? "no such file or directory"
                                             : strerror(-why_not);

    if (errands->stray_count++ >= JOB_FAILURES_NAMED)
        return;
    if (!errands->strays)
        errands->strays = json_array();
    json_array_append_new(errands->strays,
                          json_pack("{s:o, s:s}", "path", control_text(path), "cause", cause));
}

int errands_add(struct errands *errands, const char *given, struct error *err)
{
    char path[PATH_MAX + 2];
    int why_not = *given ? -ENAMETOOLONG : -ENOENT;

    if (*given && strlen(given) < PATH_MAX - 2) {
        size_t plain_from = anchor_tidy(given, path);
        const char *rest = below_anchor(errands, path, plain_from);

        int rc = rest ? 0 : find_anchor(errands, path, plain_from, &why_not, err);
        if (rc < 0)
            return rc;
        if (rc > 0)
            rest = below_anchor(errands, path, plain_from);
        if (rest)
            return add_from_anchor(errands, rest, err);
    }
    add_stray(errands, given, why_not);
    return 0;
}

static void take_text(const json_t *answer, const char *key, struct error *out)
{
    const char *text = json_string_value(json_object_get(answer, key));

    out->code = 0;
    if (text)
        error_set(out, -EIO, "%s", text);
}

static int step_one(struct errand_mount *mount, enum control_step step, uint64_t bytes_per_s,
                    struct error *err)
{
    uint8_t memory[FIELDS_BYTES];
    struct writer fields = writer_over(memory, sizeof memory);
    struct job_status *status = &mount->status;
    json_t *answer = NULL;

    put_u64(&fields, mount->job);
    put_u8(&fields, (uint8_t)step);
    put_u64(&fields, bytes_per_s);
    if (ask(mount, mount->fd, CONTROL_JOB_STEP, &fields, &answer, err) < 0)
        return err->code;
    status->phase = (enum job_phase)control_count(answer, "phase");
    take_text(answer, "misfit", &status->misfit);
    take_text(answer, "fault", &status->error);
#define GET_COUNT(name) status->counts.name = control_count(answer, #name);
    JOB_COUNTS(GET_COUNT)
#undef GET_COUNT
    json_decref(answer);
    return 0;
}

static void add_status(struct job_status *sum, const struct job_status *status)
{
    sum->phase = MIN(sum->phase, status->phase);
    if (sum->misfit.code == 0)
        sum->misfit = status->misfit;
    if (sum->error.code == 0)
        sum->error = status->error;
#define ADD_COUNT(name) sum->counts.name += status->counts.name;
    JOB_COUNTS(ADD_COUNT)
#undef ADD_COUNT
}

int errands_step(struct errands *errands, enum control_step step, uint64_t bytes_per_s,
                 struct job_status *sum, struct error *err)
{
    double due_bytes = 0;

    *sum = (struct job_status){JOB_ENDED, .counts.failures = errands->stray_count};
    if (drop_anchor(errands, err) < 0)
        return err->code;
    for (size_t i = 0; i < errands->count; i++)
        due_bytes += (double)errands->mounts[i].status.counts.due_bytes + 1;
    for (struct errand_mount *mount = errands->mounts; mount < errands->mounts + errands->count;
         mount++) {
        double share = ((double)mount->status.counts.due_bytes + 1) / due_bytes;
        uint64_t rate = bytes_per_s > 0 ? MAX((uint64_t)((double)bytes_per_s * share), 1U) : 0;

        if (mount->status.phase != JOB_ENDED && step_one(mount, step, rate, err) < 0)
            return err->code;
        add_status(sum, &mount->status);
    }
    return 0;
}

json_t *errands_failures(struct errands *errands)
{
    json_t *failures = errands->strays ? json_copy(errands->strays) : json_array();
    struct error ignored; /* the count stands, with fewer of them named */

    for (struct errand_mount *mount = errands->mounts; mount < errands->mounts + errands->count;
         mount++) {
        for (uint32_t index = 0; index < mount->status.counts.failures &&
                                 json_array_size(failures) < JOB_FAILURES_NAMED;
             index++) {
            uint8_t memory[FIELDS_BYTES];
            struct writer fields = writer_over(memory, sizeof memory);
            json_t *failure = NULL;

            put_u64(&fields, mount->job);
            put_u32(&fields, index);
            ask(mount, mount->fd, CONTROL_JOB_FAILURE, &fields, &failure, &ignored);
            bool is_named = json_object_size(failure) > 0;
            if (is_named)
                json_array_append(failures, failure);
            json_decref(failure);
            if (!is_named)
                break;
        }
    }
    return failures;
}

void errands_close(struct errands *errands)
{
    struct error ignored; /* a job ends with this process anyway */

    errands->path_count = 0;
    drop_anchor(errands, &ignored);
    for (struct errand_mount *mount = errands->mounts; mount < errands->mounts + errands->count;
         mount++) {
        if (mount->fd >= 0 && mount->name)
            step_one(mount, CONTROL_STEP_CLOSE, 0, &ignored);
        if (mount->fd >= 0)
            (void)close(mount->fd);
        free(mount->name);
    }
    json_decref(errands->strays);
    writer_free(&errands->paths);
}
