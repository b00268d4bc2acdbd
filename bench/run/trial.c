#include "bench/run/trial.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bench/interrupt.h"
#include "bench/run/result_json.h"

int trial_meet(struct trial *trial, json_t *offer, json_t **offers, struct error *err)
{
    json_t *all = NULL;

    if (interrupt_pending()) {
        json_decref(offer);
        return interrupt_check(err);
    }
    int rc = trial->ops->meet(trial, offer ?: json_true(), &all, err);
    if (offers)
        *offers = all;
    else
        json_decref(all);
    return rc;
}

int trial_meet_any(struct trial *trial, bool *is_so, struct error *err)
{
    json_t *offers = NULL;

    int rc = trial_meet(trial, json_boolean(*is_so), &offers, err);
    for (size_t i = 0; i < json_array_size(offers); i++)
        *is_so |= json_is_true(json_array_get(offers, i));
    json_decref(offers);
    return rc;
}

bool trial_part(struct trial *trial)
{
    return !trial->ops->part || trial->ops->part(trial);
}

void trial_add_phase(struct trial *trial, json_t *phase)
{
    trial->has_failures |= result_number(phase, "errors") > 0;
    trial->ops->tell(trial, json_pack("{s:o, s:i}", "phase", phase, "repeat", (int)trial->repeat));
}

void trial_note(struct trial *trial, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    trial->ops->tell(trial, json_pack("{s:o}", "note", result_text(text)));
}

void trial_set(struct trial *trial, const char *key, json_t *value)
{
    trial->ops->tell(trial, json_pack("{s:{s:o}}", "facts", key, value));
}

void trial_show(struct trial *trial, const char *label, double share, const char *text)
{
    trial->ops->show(trial, label, share, text);
}

int trial_open_folder(const struct trial *trial, const char *path, struct error *err)
{
    int fd = trial_open(trial, trial->root < 0 ? AT_FDCWD : trial->root, path,
                        O_RDONLY | O_DIRECTORY, 0);

    if (fd == -EXDEV)
        return error_set(err, -EACCES, "%s lies outside the agent's folder", path);
    return fd < 0 ? error_sys(err, fd, "%s", path) : fd;
}

int trial_open(const struct trial *trial, int folder, const char *path, int flags, mode_t mode)
{
    const struct open_how how = {(unsigned)(flags | O_CLOEXEC), flags & O_CREAT ? mode : 0,
                                 RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
    long fd;

    /* A rename anywhere on the machine makes the kernel doubt a path that has "..". */
    do
        fd = trial->root < 0 ? openat(folder, path, flags | O_CLOEXEC, mode)
                             : syscall(SYS_openat2, folder, path, &how, sizeof how);
    while (fd < 0 && errno == EAGAIN && trial->root >= 0 && !interrupt_pending());
    return fd < 0 ? -errno : (int)fd;
}
