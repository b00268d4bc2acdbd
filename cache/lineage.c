#include "cache/lineage.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "cache/namespace.h"

/* Returns a descriptor. */
static int create(struct estate *estate, const char *item, struct error *err)
{
    struct lineage first = {NAMESPACE_FORMAT};
    int fd = memfd_create("warmfs-lineage", MFD_CLOEXEC);

    int rc = fd >= 0 && getentropy(&first.first_epoch, sizeof first.first_epoch) == 0 &&
                     write(fd, &first, sizeof first) == sizeof first
                 ? estate_put(estate, item, fd, err)
                 : error_sys(err, -errno, "cannot start a namespace");
    if (rc < 0 && fd >= 0)
        close(fd);
    return rc < 0 ? rc : fd;
}

static int map(int fd, struct lineage **out, struct error *err)
{
    uint64_t format = 0;

    if (pread(fd, &format, sizeof format, 0) != sizeof format || format != NAMESPACE_FORMAT)
        return error_set(err, -EPROTO,
                         "cannot take over a namespace of format %" PRIu64
                         " from another release; this one knows format %d",
                         format, NAMESPACE_FORMAT);
    void *memory = mmap(NULL, sizeof **out, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return error_sys(err, -errno, "cannot start a namespace");
    *out = memory;
    return 0;
}

int lineage_open(struct estate *estate, const char *item, struct lineage **out, struct error *err)
{
    int fd = estate_get(estate, item);

    if (fd == -ENOENT)
        fd = create(estate, item, err);
    else if (fd < 0)
        error_sys(err, fd, "cannot take over the namespace");
    if (fd < 0)
        return err->code;
    int rc = map(fd, out, err);
    close(fd);
    return rc;
}

void lineage_close(struct lineage *lineage)
{
    if (lineage)
        (void)munmap(lineage, sizeof *lineage);
}

void lineage_follow(struct lineage *lineage, uint64_t last_ino)
{
    if (lineage->serials > 0 || last_ino == NAMESPACE_ROOT)
        return;
    lineage->first_epoch = (last_ino >> NAMESPACE_SERIAL_BITS) - 1 + LINEAGE_EPOCHS -
                           lineage->rebuilds % LINEAGE_EPOCHS;
    lineage->serials = namespace_serial(last_ino);
}

uint64_t lineage_base(const struct lineage *lineage, uint64_t rebuilds)
{
    uint64_t epoch = (lineage->first_epoch % LINEAGE_EPOCHS + rebuilds) % LINEAGE_EPOCHS + 1;

    return epoch << NAMESPACE_SERIAL_BITS;
}
