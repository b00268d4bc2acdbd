/* Starts a namespace afresh, or takes one over; and sets aside one that is damaged. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/guard.h"
#include "base/log.h"
#include "base/text.h"
#include "cache/names.h"

#define FILE_LEAD "namespace-"

/* Address space only: the file grows as it is used, by about 200 bytes a name. */
#define MAP_BYTES (256 * GIB)
#define MAP_BYTES_MIN (16 * MIB)
#define ADDRESS_SPACE_SHARE 8

/* Requests wait meanwhile. Damage in what is not reached is found when it is met. */
#define AUDIT_MS 250

/* After so many, the disk itself is taken to be at fault. */
#define REBUILDS_ON_DISK_MAX 3

struct takeover {
    struct names *names;
    int fd;
    size_t map_bytes;
    struct audit audit;
    struct tables_header header;
    uint64_t last_ino;
    uint64_t commit;
    int code;
};

static int refuse(const char *dir, uint64_t format, struct error *err)
{
    return error_set(err, -EPROTO,
                     "%s holds a namespace of format %" PRIu64 ", from a later release, and this "
                     "one knows format %d; use that release, or another --state-dir",
                     dir, format, NAMESPACE_FORMAT);
}

int namespace_check_format(const char *dir, struct error *err)
{
    DIR *folder = opendir(dir);
    uint64_t format = 0;

    for (const struct dirent *file; folder && (file = readdir(folder));)
        if (text_starts_with(file->d_name, FILE_LEAD))
            format = MAX(format, strtoull(file->d_name + strlen(FILE_LEAD), NULL, 10));
    if (folder)
        (void)closedir(folder);
    return format > NAMESPACE_FORMAT ? refuse(dir, format, err) : 0;
}

static size_t choose_map_bytes(const struct namespace_config *config)
{
    size_t map_bytes = config->map_bytes ?: MAP_BYTES;
    struct rlimit limit;

    while (getrlimit(RLIMIT_AS, &limit) == 0 &&
           map_bytes > MAX(limit.rlim_cur / ADDRESS_SPACE_SHARE, MAP_BYTES_MIN))
        map_bytes /= 2;
    return map_bytes;
}

/* Equal in processes whose clock_now_ns() agree: in one boot, and with the same offsets. */
static uint64_t identify_clock(void)
{
    static const char *const files[] = {"/proc/sys/kernel/random/boot_id",
                                        "/proc/self/timens_offsets"};
    uint64_t digest = 0;

    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        char text[256];
        int fd = open(files[i], O_RDONLY | O_CLOEXEC);
        ssize_t size = fd < 0 ? 0 : read(fd, text, sizeof text);

        digest = XXH3_64bits_withSeed(text, (size_t)MAX(size, 0), digest);
        if (fd >= 0)
            close(fd);
    }
    return digest;
}

static void open_and_audit(void *arg)
{
    struct takeover *takeover = arg;
    struct database *database = &takeover->names->database;
    struct audit *audit = &takeover->audit;

    int code = environment_open(&database->now, takeover->fd, takeover->map_bytes,
                                takeover->names->folder);
    if (code == 0)
        code = mdb_txn_begin(database->now.env, NULL, MDB_RDONLY, &audit->txn);
    if (code == 0)
        code = tables_get_header(database, audit->txn, &takeover->header);
    if (code == 0 && takeover->header.format == NAMESPACE_FORMAT) {
        takeover->commit = mdb_txn_id(audit->txn);
        audit->deadline_ms = clock_now_ms() + AUDIT_MS;
        code = tables_audit(database, audit)
                   ?: tables_last_ino(database, audit->txn, &takeover->last_ino);
    }
    takeover->code = code;
}

static void set_aside(struct names *names, int fd)
{
    char aside[sizeof names->file];

    database_mark_condemned(fd);
    (void)snprintf(aside, sizeof aside, "%s/" FILE_LEAD "damaged.mdb", names->folder);
    if (rename(names->file, aside) == 0)
        log_warn("the namespace is damaged; it is set aside as %s, and rebuilt", aside);
    else
        log_warn("the namespace is damaged, and is rebuilt");
}

/* Returns 1 if the file is now the namespace's, and 0 if a new one is needed. */
static int take_over(struct names *names, int fd, size_t map_bytes, struct error *err)
{
    struct takeover takeover = {names, fd, map_bytes, .code = MDB_CORRUPTED};
    struct lineage *lineage = names->lineage;
    struct stat status;

    if (!database_is_condemned(fd) && fstat(fd, &status) == 0 && status.st_size > 0)
        (void)guard_run(open_and_audit, &takeover);
    audit_end(&takeover.audit);
    int code = takeover.code;
    if (code == 0 && takeover.header.format > NAMESPACE_FORMAT)
        return refuse(names->folder, takeover.header.format, err);
    if (code == EMFILE || code == ENFILE) /* no fault of the file's */
        return error_sys(err, -code, "cannot open %s", names->file);
    bool is_outdated = code == 0 && takeover.header.clock != identify_clock();
    /* LMDB falls back on the commit before, if the last one's record is damaged. */
    if (code == 0 && !is_outdated && takeover.commit >= lineage->commit) {
        lineage->serials = MAX(lineage->serials, namespace_serial(takeover.last_ino));
        names->is_in_memory = fcntl(fd, F_GET_SEALS) >= 0 && access(names->file, F_OK) < 0;
        return estate_put(names->estate, names->item, fd, err) < 0 ? err->code : 1;
    }
    environment_close(&names->database.now);
    if (!is_outdated) {
        set_aside(names, fd);
        lineage->rebuilds++;
    }
    return 0;
}

/* Takes `fd`, which may be a negative errno. */
static int start_in(struct names *names, int fd, size_t map_bytes, struct error *err)
{
    const struct tables_header header = {NAMESPACE_FORMAT, identify_clock()};
    struct database *database = &names->database;
    MDB_txn *txn = NULL;

    int code = fd < 0 ? -fd : environment_open(&database->now, fd, map_bytes, names->folder);
    if (code == 0)
        code = mdb_txn_begin(database->now.env, NULL, 0, &txn);
    if (code == 0)
        code = tables_put_header(database, txn, &header);
    if (code == 0)
        code = mdb_txn_commit(txn);
    else if (txn)
        mdb_txn_abort(txn);
    int rc = code == 0 ? estate_put(names->estate, names->item, fd, err)
                       : error_set(err, code > 0 ? -code : -EIO, "namespace %s: %s", names->file,
                                   mdb_strerror(code));
    if (rc < 0)
        environment_close(&database->now);
    if (fd >= 0)
        close(fd);
    return rc;
}

static int start_afresh(struct names *names, size_t map_bytes, struct error *err)
{
    int rc = -EIO;

    names->lineage->commit = 0;
    (void)unlink(names->file);
    if (names->lineage->rebuilds <= REBUILDS_ON_DISK_MAX) {
        int fd = mkdir(names->folder, 0700) == 0 || errno == EEXIST
                     ? open(names->file, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)
                     : -1;
        rc = start_in(names, fd < 0 ? -errno : fd, map_bytes, err);
    }
    if (rc != -ENOSPC && rc != -EDQUOT && rc != -EIO && (rc != -EROFS || !names->lineage->rebuilds))
        return rc;
    names_note_in_memory(names, -rc);
    return start_in(names, names_create_in_memory(), map_bytes, err);
}

static int start(struct names *names, size_t map_bytes, struct error *err)
{
    char item[ESTATE_NAME_MAX + 1];

    (void)snprintf(item, sizeof item, "%s-lineage", names->role);
    if (namespace_check_format(names->folder, err) < 0 ||
        lineage_open(names->estate, item, &names->lineage, err) < 0)
        return err->code;

    int fd = estate_get(names->estate, names->item);
    if (fd < 0 && fd != -ENOENT)
        return error_sys(err, fd, "cannot take over the namespace");
    if (fd < 0 && names->is_lasting)
        fd = open(names->file, O_RDONLY | O_CLOEXEC);
    int rc = fd < 0 ? 0 : take_over(names, fd, map_bytes, err);
    if (fd >= 0)
        close(fd);
    if (rc <= 0)
        return rc < 0 ? rc : start_afresh(names, map_bytes, err);
    return names_finish_renaming(names, err);
}

static void collect(struct collector *collector, struct sheet *sheet)
{
    static const struct metric in_memory = {
        "warmfs_namespace_in_memory", METRIC_GAUGE,
        "Namespaces that are kept in memory, because the state disk is full or failing."};
    static const struct metric rebuilds = {"warmfs_namespace_rebuilds_total", METRIC_COUNTER,
                                           "Times that a damaged namespace was set aside."};
    const struct names *names = CONTAINER_OF(collector, struct names, collector);

    sheet_put_count(sheet, &in_memory, NULL, names->is_in_memory);
    sheet_put_count(sheet, &rebuilds, NULL, names->lineage->rebuilds);
}

static void free_names(struct names *names)
{
    metrics_unregister(&names->collector);
    environment_close(&names->database.now);
    lineage_close(names->lineage);
    free(names);
}

int namespace_open(const struct namespace_config *config, struct names **out, struct error *err)
{
    if (strlen(config->dir) >= PATH_MAX - 64)
        return error_sys(err, -ENAMETOOLONG, "cannot keep a namespace in %s", config->dir);

    struct names *names = calloc(1, sizeof *names);
    if (!names)
        return error_no_memory(err);
    names->keep_replaced = config->keep_replaced;
    names->is_lasting = config->is_lasting;
    names->estate = config->estate;
    names->role = config->keep_replaced ? "mount" : "worker";
    (void)snprintf(names->item, sizeof names->item, "%s-names", names->role);
    (void)snprintf(names->folder, sizeof names->folder, "%s", config->dir);
    (void)snprintf(names->file, sizeof names->file, "%s/" FILE_LEAD "%d.mdb", config->dir,
                   NAMESPACE_FORMAT);
    database_init(&names->database);
    if (start(names, choose_map_bytes(config), err) < 0) {
        free_names(names);
        return err->code;
    }
    metrics_register(&names->collector, collect);
    *out = names;
    return 0;
}

void namespace_close(struct names *names)
{
    if (!names)
        return;
    if (!names->is_lasting && !estate_is_passing(names->estate))
        (void)unlink(names->file);
    free_names(names);
}

bool namespace_next_lost(const struct names *names, struct lost_inodes *lost)
{
    const struct lineage *lineage = names->lineage;

    *lost = (struct lost_inodes){lineage_base(lineage, lineage->mourned), lineage->serials};
    return lineage->mourned < lineage->rebuilds;
}

void namespace_pass_lost(struct names *names)
{
    names->lineage->mourned++;
}
