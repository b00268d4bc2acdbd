/*
 * Small files cannot be read ahead within themselves, so a cold job would get no more than its
 * threads divided by the origin's latency. Once a job is plainly reading a directory's small files
 * whole, this has the worker fetch the others: into free cache only, and only while the job reads.
 */
#pragma once

#include "client/client.h"

struct neighbours;

/* A file of one block at most. */
struct small_file {
    uint64_t ino;
    uint64_t directory;
    uint64_t size;
};

int neighbours_start(struct client *client, struct neighbours **out, struct error *err);

/* After the cluster has stopped. NULL is allowed. */
void neighbours_stop(struct neighbours *neighbours);

/* Any thread; never waits. The start of a small file was not cached. */
void neighbours_note_miss(struct neighbours *neighbours, uint64_t directory);

/* A read of `size` bytes has succeeded; `ends_file` if its last was the file's. */
void neighbours_note_read(struct neighbours *neighbours, const struct small_file *file, size_t size,
                          bool ends_file);
