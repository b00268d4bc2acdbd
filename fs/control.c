/* The asking side of control questions. */
#include "fs/control.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/text.h"
#include "fs/challenges.h"
#include "fs/mount_point.h"

#ifndef FUSE_SUPER_MAGIC
#define FUSE_SUPER_MAGIC 0x65735546
#endif

json_t *control_text(const char *text)
{
    if (text_is_utf8(text))
        return json_string(text);

    size_t size = 4 * strlen(text) + 1;
    char *escaped = malloc(size);
    if (!escaped)
        return NULL;
    text_escape(escaped, size, text);
    json_t *string = json_string(escaped);
    free(escaped);
    return string;
}

/* A mount's statfs waits for its workers, so it is only for what the mount table does not show. */
static int check_is_fuse(const char *path)
{
    struct statfs filesystem;

    if (mount_point_covers(path))
        return 0;
    if (statfs(path, &filesystem) < 0)
        return -errno;
    return filesystem.f_type == FUSE_SUPER_MAGIC ? 0 : -ENOTTY;
}

int control_open(const char *path)
{
    int rc = check_is_fuse(path);
    if (rc < 0)
        return rc;
    int fd = open(path, CONTROL_OPEN_FLAGS);
    return fd < 0 ? -errno : fd;
}

/* `fd` may be control_open()'s failure. */
static int fetch(int fd, enum control_question question, char *text)
{
    if (fd < 0)
        return fd;
    int rc = ioctl(fd, CONTROL_IOCTL(question), text) < 0 ? -errno : 0;
    return rc == -ENOSYS || rc == -EINVAL || rc == -EOPNOTSUPP ? -ENOTTY : rc;
}

int control_explain(const char *path, int code, struct error *err)
{
    if (code == -ENOTCONN || code == -ECONNABORTED)
        return error_set(err, code,
                         "the daemon behind %s has ended, and its log may say why; mount it again",
                         path);
    if (code == -ENOTTY)
        return error_set(err, code, "%s is not in a warmfs mount", path);
    return error_sys(err, code, "%s", path);
}

/* Replaces `answer` with the long one that it stands for, if it does. On failure, with NULL. */
static int fetch_whole(int fd, const char *path, json_t **answer, struct error *err)
{
    json_int_t ticket;
    json_int_t length;
    size_t size = 0;
    int rc = 0;

    if (json_unpack(*answer, "{s:I, s:I!}", "ticket", &ticket, "length", &length) < 0)
        return 0;
    json_decref(*answer);

    char *text = length > 0 ? malloc((size_t)length + CONTROL_ANSWER_BYTES) : NULL;
    while (text && size < (size_t)length) {
        struct writer asked = writer_over(text + size, CONTROL_ANSWER_BYTES);

        put_u64(&asked, (uint64_t)ticket);
        rc = fetch(fd, CONTROL_PART, text + size);
        if (rc < 0 || text[size] == '\0')
            break;
        size += strnlen(text + size, CONTROL_ANSWER_BYTES);
    }
    *answer = text && rc == 0 ? json_loadb(text, size, 0, NULL) : NULL;
    free(text);
    if (rc < 0)
        return control_explain(path, rc, err);
    return *answer ? 0 : error_set(err, -EAGAIN, "%s: the answer was cut short; ask again", path);
}

int control_call(int fd, const char *path, enum control_question question,
                 const struct writer *fields, json_t **answer, struct error *err)
{
    char text[CONTROL_ANSWER_BYTES + 1] = "";

    assert(!fields->failed && fields->size <= CONTROL_ANSWER_BYTES);
    if (fields->size > 0)
        memcpy(text, fields->data, fields->size);
    int rc = fetch(fd, question, text);
    if (rc < 0)
        return control_explain(path, rc, err);

    json_t *object = json_loads(text, 0, NULL);
    const char *cause = json_string_value(json_object_get(object, "error"));
    if (!json_is_object(object) || cause) {
        rc = cause ? error_set(err, -EIO, "%s: %s", path, cause)
                   : control_explain(path, -ENOTTY, err);
        json_decref(object);
        return rc;
    }
    *answer = object;
    return fetch_whole(fd, path, answer, err);
}

static int call_signed(int fd, const char *path, const struct keyring *keys,
                       struct signed_question *asked, json_t **answer, struct error *err)
{
    uint8_t memory[CONTROL_ANSWER_BYTES];
    struct writer fields = writer_over(memory, sizeof memory);
    uint8_t signature[SIGNATURE_BYTES];
    struct statx there;

    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &there) < 0)
        return control_explain(path, -errno, err);
    asked->device = makedev(there.stx_dev_major, there.stx_dev_minor);
    if (!question_sign(asked, keys, signature))
        return error_set(err, -EIO, "cannot sign a question with the key");
    put_u64(&fields, asked->nonce);
    put_bytes(&fields, signature, sizeof signature);
    put_u8(&fields, asked->question);
    put_u16(&fields, (uint16_t)asked->fields.left);
    if (asked->fields.left > 0)
        put_bytes(&fields, asked->fields.next, asked->fields.left);
    return control_call(fd, path, CONTROL_SIGNED, &fields, answer, err);
}

int control_call_with_key(int fd, const char *path, const struct keyring *keys,
                          enum control_question question, const struct writer *fields,
                          json_t **answer, struct error *err)
{
    json_t *challenge = NULL;

    if (keys && control_call(fd, path, CONTROL_CHALLENGE, &(struct writer){0}, &challenge, err) < 0)
        return err->code;
    struct signed_question asked = {control_count(challenge, "nonce"),
                                    .question = (uint8_t)question,
                                    .fields = reader_over(fields->data, fields->size)};
    json_decref(challenge);
    return asked.nonce == 0 ? control_call(fd, path, question, fields, answer, err)
                            : call_signed(fd, path, keys, &asked, answer, err);
}

static int ask_once(const char *path, enum control_question question, uint64_t first,
                    json_t **answer, struct error *err)
{
    uint8_t memory[sizeof first];
    struct writer fields = writer_over(memory, sizeof memory);
    int fd = control_open(path);

    put_u64(&fields, first);
    int rc = control_call(fd, path, question, &fields, answer, err);
    if (fd >= 0)
        close(fd);
    return rc;
}

int control_ask(const char *path, enum control_question question, json_t **answer,
                struct error *err)
{
    json_t *whole = NULL;
    int rc = ask_once(path, question, 0, &whole, err);

    for (json_int_t next = json_integer_value(json_object_get(whole, "next"));
         rc == 0 && next > 0;) {
        json_t *page = NULL;

        rc = ask_once(path, question, (uint64_t)next, &page, err);
        if (rc == 0 && json_array_extend(json_object_get(whole, "workers"),
                                         json_object_get(page, "workers")) < 0)
            rc = error_no_memory(err);
        next = json_integer_value(json_object_get(page, "next"));
        json_decref(page);
    }
    json_object_del(whole, "next");
    if (rc < 0)
        json_decref(whole);
    else
        *answer = whole;
    return rc;
}

int control_ask_usage(const char *path, uint64_t items_max, json_t **answer, struct error *err)
{
    return ask_once(path, CONTROL_USAGE, items_max, answer, err);
}
