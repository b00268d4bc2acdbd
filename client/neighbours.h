/*
 * Small files cannot be read ahead within themselves, so a cold job would get no more than its
 * threads divided by the origin's latency. Once a job is plainly reading a directory's small files
 * whole, this has the worker fetch the others: into free cache only, and only while the job reads.
 */
#pragma once

#include "client/client.h"

struct neighbours;

int neighbours_start(struct client *client, struct neighbours **out, struct error *err);

/* After the peer has stopped. NULL is allowed. */
void neighbours_stop(struct neighbours *neighbours);

/* Any thread; neither waits. Both are for files of one block at most. */
void neighbours_note_miss(struct neighbours *neighbours, uint64_t directory);
void neighbours_note_end(struct neighbours *neighbours, const struct node *file);
