/*
 * The disk tier's files in one of the user's folders. They lie in a subfolder of their own, and
 * nothing else there is ever touched. Everything here blocks, and none of it is mapped, so a
 * failing disk gives errors and no signals. Any thread may read and write.
 */
#pragma once

#include <limits.h>

#include "base/error.h"
#include "cache/disk_format.h"

#define DISK_SUBFOLDER "warmfs-disk"
#define DISK_DATA_FILE_BYTES (1024 * GIB)
#define DISK_DATA_FILES_MAX 256

struct disk_files {
    char folder[PATH_MAX]; /* the user's */
    int dir;               /* locked until the files are closed */
    int label;             /* locked until their owner begins to stop */
    int contents;
    int data[DISK_DATA_FILES_MAX];
    unsigned data_count;
    uint32_t segment_bytes;
    uint32_t segment_count;
};

/* Takes the folder for this process, waiting for one that is stopping. Close it on failure too. */
int disk_files_claim(struct disk_files *files, const char *folder, struct error *err);

/* -EPROTO if a later release has laid the folder out. It changes nothing. */
int disk_files_check_format(const char *folder, struct error *err);

/* What the claimed files take up already, and what is free on their filesystem. */
uint64_t disk_files_taken(const struct disk_files *files);
uint64_t disk_files_free(const struct disk_files *files);

/* By how much they may grow without leaving it nearly full. */
uint64_t disk_files_growth(const struct disk_files *files);

/* Opens or creates the files for at most `bytes`, and cuts off what lies beyond. */
int disk_files_open(struct disk_files *files, uint64_t bytes, struct error *err);

/* Tells a process that wants the folder that it is worth waiting for. */
void disk_files_announce_stop(const struct disk_files *files);
void disk_files_close(struct disk_files *files);

/* The rest give 0 or a negative errno. */

/* Makes sure of a segment's space. -ENOSPC if that would leave the filesystem nearly full. */
int disk_files_allocate(const struct disk_files *files, uint32_t segment);

/* How many of a segment's bytes its file has. */
uint32_t disk_files_extent(const struct disk_files *files, uint32_t segment);

/* The buffer, offset and size are multiples of DISK_GRAIN. -ENODATA past the end of the file. */
int disk_files_read(const struct disk_files *files, uint32_t segment, uint32_t offset, void *buffer,
                    size_t size);
int disk_files_write(const struct disk_files *files, uint32_t segment, uint32_t offset,
                     const void *buffer, size_t size);

/* The table of contents reads as zeros past its end. */
int disk_files_read_contents(const struct disk_files *files, uint64_t offset, void *buffer,
                             size_t size);
int disk_files_write_contents(const struct disk_files *files, uint64_t offset, const void *buffer,
                              size_t size);

/* Has the kernel read the start of a segment's slot in the background. */
void disk_files_expect(const struct disk_files *files, uint32_t segment);

int disk_files_sync(const struct disk_files *files);
