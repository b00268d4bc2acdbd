#include "ufs/keepsake.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/formats.h"
#include "base/scarcity.h"

#define FOLDER_LEAD "sources-"

int keepsakes_check_format(const char *state_dir, struct error *err)
{
    return formats_check_names(state_dir, FOLDER_LEAD, KEEPSAKE_FORMAT, err);
}

void keepsakes_clear(const char *state_dir)
{
    char path[PATH_MAX + 32];

    (void)snprintf(path, sizeof path, "%s/" FOLDER_LEAD "%d", state_dir, KEEPSAKE_FORMAT);
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *file; (file = readdir(folder));)
        (void)unlinkat(dirfd(folder), file->d_name, 0);
    (void)closedir(folder);
    (void)rmdir(path);
}

void keepsake_init(struct keepsake *keepsake, const char *state_dir, const struct source *source)
{
    uint64_t store = XXH3_64bits(source->store, strlen(source->store));

    *keepsake = (struct keepsake){.fd = -1};
    if (*state_dir)
        (void)snprintf(keepsake->file, sizeof keepsake->file, "%s/" FOLDER_LEAD "%d/%016" PRIx64,
                       state_dir, KEEPSAKE_FORMAT,
                       XXH3_64bits_withSeed(source->prefix, strlen(source->prefix),
                                            store + source_view_digest(source)));
}

void keepsake_close(struct keepsake *keepsake)
{
    if (keepsake->fd >= 0)
        close(keepsake->fd);
    keepsake->fd = -1;
}

bool keepsake_exists(const struct keepsake *keepsake)
{
    return access(keepsake->file, F_OK) == 0;
}

static int open_in_folder(const char *file, int flags)
{
    char folder[PATH_MAX + 64];

    (void)snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(file, '/') - file), file);
    if (mkdir(folder, 0700) < 0 && errno != EEXIST)
        return -1;
    return open(file, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600);
}

void keepsake_create(const struct keepsake *keepsake)
{
    int fd = open_in_folder(keepsake->file, 0);

    if (fd >= 0)
        close(fd);
    else
        scarcity_note(SCARCE_VERSIONS, keepsake->file, errno, "the next start needs the origin");
}

static bool restore_from(struct reader stored, struct manifest_table *table)
{
    size_t size = get_u32(&stored);

    if (size > stored.left)
        return false;
    struct reader versions = reader_over(stored.next, size);
    stored = reader_over(stored.next + size, stored.left - size);
    if (get_u64(&stored) != XXH3_64bits(versions.next, size) ||
        !manifest_table_get_versions(table, &versions))
        return false;
    while (stored.left >= sizeof(uint32_t)) {
        uint32_t index = get_u32(&stored);

        if (index < manifest_table_count(table))
            manifest_table_distrust(table, index);
    }
    return true;
}

bool keepsake_restore(const struct keepsake *keepsake, struct manifest_table *table)
{
    int fd = open(keepsake->file, O_RDONLY | O_CLOEXEC);
    struct stat status;

    if (fd < 0)
        return false;
    size_t size = fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
    void *bytes = size > 0 ? malloc(size) : NULL;
    bool is_restored = bytes && read(fd, bytes, size) == (ssize_t)size &&
                       restore_from(reader_over(bytes, size), table);
    free(bytes);
    close(fd);
    return is_restored;
}

/* An errno, or 0. */
static int append(int fd, const struct writer *bytes)
{
    ssize_t written = bytes->failed ? 0 : write(fd, bytes->data, bytes->size);

    if (bytes->failed)
        return ENOMEM;
    return written == (ssize_t)bytes->size ? 0 : written < 0 ? errno : ENOSPC;
}

/* What is there may bring back a version that has been given up. */
static void give_up(struct keepsake *keepsake, int code)
{
    keepsake_close(keepsake);
    (void)!truncate(keepsake->file, 0);
    scarcity_note(SCARCE_VERSIONS, keepsake->file, code,
                  "after a restart the manifest's files are fetched again");
}

void keepsake_save(struct keepsake *keepsake, const struct manifest_table *table)
{
    char draft[sizeof keepsake->file + 8];
    struct writer versions = {0};
    struct writer stored = {0};

    if (!*keepsake->file)
        return;
    manifest_table_put_versions(table, &versions);
    put_u32(&stored, (uint32_t)versions.size);
    put_bytes(&stored, versions.data, versions.size);
    put_u64(&stored, XXH3_64bits(versions.data, versions.size));
    for (size_t i = 0; i < manifest_table_count(table); i++)
        if (manifest_table_row(table, i).is_distrusted)
            put_u32(&stored, (uint32_t)i);
    stored.failed |= versions.failed;

    (void)snprintf(draft, sizeof draft, "%s.new", keepsake->file);
    keepsake_close(keepsake);
    keepsake->fd = open_in_folder(draft, O_TRUNC);
    int code = keepsake->fd < 0 ? errno : append(keepsake->fd, &stored);
    if (code == 0 && rename(draft, keepsake->file) < 0)
        code = errno;
    if (code != 0) {
        (void)unlink(draft);
        give_up(keepsake, code);
    }
    writer_free(&versions);
    writer_free(&stored);
}

void keepsake_note_distrust(struct keepsake *keepsake, size_t index)
{
    uint8_t memory[sizeof(uint32_t)];
    struct writer stored = writer_over(memory, sizeof memory);

    put_u32(&stored, (uint32_t)index);
    int code = keepsake->fd < 0 ? 0 : append(keepsake->fd, &stored);
    if (code != 0)
        give_up(keepsake, code);
}
