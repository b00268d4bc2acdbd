/* Starts a namespace afresh, or takes one over; and sets aside one that is damaged. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/formats.h"
#include "base/guard.h"
#include "base/log.h"
#include "base/scarcity.h"
#include "cache/lmdb_env.h"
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
    struct audit audit;
    struct tables_header header;
    uint64_t last_ino;
    uint64_t commit;
    int code;
};

int namespace_check_format(const char *dir, struct error *err)
{
    return formats_check_names(dir, FILE_LEAD, NAMESPACE_FORMAT, err);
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

    int code = database_open(database, takeover->fd);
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
static int take_over(struct names *names, int fd, struct error *err)
{
    struct takeover takeover = {names, fd, .code = MDB_CORRUPTED};
    struct lineage *lineage = names->lineage;
    struct stat status;

    if (!database_is_condemned(fd) && fstat(fd, &status) == 0 && status.st_size > 0)
        (void)guard_run(open_and_audit, &takeover);
    audit_end(&takeover.audit);
    int code = takeover.code;
    if (code == 0 && takeover.header.format > NAMESPACE_FORMAT)
        return formats_check(names->file, takeover.header.format, NAMESPACE_FORMAT, err);
    if (code == EMFILE || code == ENFILE) /* no fault of the file's */
        return error_sys(err, -code, "cannot open %s", names->file);
    bool is_outdated = code == 0 && takeover.header.clock != identify_clock();
    /* LMDB falls back on the commit before, if the last one's record is damaged. */
    if (code == 0 && !is_outdated && takeover.commit >= lineage->commit) {
        lineage_follow(lineage, takeover.last_ino);
        return estate_put(names->estate, names->item, fd, err) < 0 ? err->code : 1;
    }
    database_close(&names->database);
    if (!is_outdated) {
        set_aside(names, fd);
        lineage->rebuilds++;
    }
    return 0;
}

static int on_moving(void *arg, int fd, int cause)
{
    struct names *names = arg;
    struct error err;

    if (estate_put(names->estate, names->item, fd, &err) < 0) {
        log_error("cannot move the namespace into memory: %s", err.text);
        return -err.code;
    }
    (void)unlink(names->file);
    scarcity_note(SCARCE_NAMESPACE, names->file, cause, "names are kept in memory from now on");
    return 0;
}

static int create_file(struct names *names)
{
    struct error err;

    if (!names->is_nameless && mkdir(names->folder, 0700) < 0 && errno != EEXIST)
        return errno;
    int fd = names->is_nameless ? open(names->folder, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600)
                                : open(names->file, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno;
    int code =
        database_open(&names->database, fd) ?: -estate_put(names->estate, names->item, fd, &err);
    close(fd);
    return code;
}

static int put_header(struct names *names, MDB_txn *txn, void *header)
{
    return tables_put_header(&names->database, txn, header);
}

/* Nothing but a lack of memory keeps a rebuild from going on. */
static int start_afresh(struct names *names, struct error *err)
{
    struct tables_header header = {NAMESPACE_FORMAT, identify_clock()};
    uint64_t rebuilds = names->lineage->rebuilds;

    names->lineage->commit = 0;
    (void)unlink(names->file);
    int code = rebuilds <= REBUILDS_ON_DISK_MAX ? create_file(names) : EIO;
    if (scarcity_is_cause(code) || (code > 0 && (rebuilds > 0 || names->is_nameless))) {
        database_close(&names->database);
        code = database_open_in_memory(&names->database, code);
    }
    if (code != 0)
        return error_set(err, -EIO, "namespace %s: %s", names->file, mdb_strerror(code));
    return names_write(names, put_header, &header, err);
}

static int start(struct names *names, const struct namespace_config *config, struct error *err)
{
    const char *lineage = config->keep_replaced ? "mount-lineage" : "worker-lineage";
    const char *own_folder = names->is_nameless ? NULL : names->folder;
    size_t map_bytes =
        lmdb_env_fit_map(config->map_bytes ?: MAP_BYTES, MAP_BYTES_MIN, ADDRESS_SPACE_SHARE);

    if ((own_folder && namespace_check_format(own_folder, err) < 0) ||
        lineage_open(names->estate, lineage, &names->lineage, err) < 0)
        return err->code;
    database_init(
        &names->database,
        &(struct database_config){
            {TABLES_NAMES}, map_bytes, own_folder, &names->lineage->commit, on_moving, names});

    int fd = estate_get(names->estate, names->item);
    if (fd < 0 && fd != -ENOENT)
        return error_sys(err, fd, "cannot take over the namespace");
    if (fd < 0 && names->is_lasting)
        fd = open(names->file, O_RDONLY | O_CLOEXEC);
    int rc = fd < 0 ? 0 : take_over(names, fd, err);
    if (fd >= 0)
        close(fd);
    if (rc <= 0)
        return rc < 0 ? rc : start_afresh(names, err);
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

    sheet_put_count(sheet, &in_memory, NULL, names->database.is_in_memory);
    sheet_put_count(sheet, &rebuilds, NULL, names->lineage->rebuilds);
}

static void free_names(struct names *names)
{
    metrics_unregister(&names->collector);
    database_close(&names->database);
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
    names->is_nameless = config->is_nameless;
    names->estate = config->estate;
    names->item = config->keep_replaced ? "mount-names" : "worker-names";
    (void)snprintf(names->folder, sizeof names->folder, "%s", config->dir);
    (void)snprintf(names->file, sizeof names->file, "%s/" FILE_LEAD "%d.mdb", config->dir,
                   NAMESPACE_FORMAT);
    if (config->is_nameless) /* for messages; there is nothing to unlink */
        (void)snprintf(names->file, sizeof names->file, "%s/(nameless)", config->dir);
    if (start(names, config, err) < 0) {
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
