#include "base/scarcity.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/failures.h"
#include "base/log.h"

static const char *const names[SCARCE_KINDS] = {"namespace", "disk_index", "list",    "log",
                                                "pins",      "identity",   "versions"};
static _Atomic uint64_t counts[SCARCE_KINDS];

void scarcity_note(enum scarce what, const char *path, int code, const char *outcome)
{
    struct error err;

    counts[what]++;
    error_set(&err, -code, "cannot write %.600s (%s), so %s", path,
              code == EIO ? "the disk is full or failing" : strerror(code), outcome);
    failures_note(&(struct failure){.op = "state", .path = path, .code = -code, .cause = err.text});
    if (what != SCARCE_LOG)
        log_warn("%s", err.text);
}

void scarcity_collect(struct sheet *sheet)
{
    static const struct metric failures = {
        "warmfs_state_write_failures_total", METRIC_COUNTER,
        "Writes to the state folder that have failed, as on a full disk."};

    for (int i = 0; i < SCARCE_KINDS; i++)
        sheet_put_count(sheet, &failures, LABELS("of", names[i]), counts[i]);
}

int scarcity_copy_into_memory(int fd, const char *name)
{
    int copy = memfd_create(name, MFD_CLOEXEC);
    off_t offset = 0;
    ssize_t sent;

    if (copy < 0)
        return -errno;
    while ((sent = sendfile(copy, fd, &offset, GIB)) > 0)
        continue;
    if (sent == 0)
        return copy;
    int rc = -errno;
    close(copy);
    return rc;
}
