/*
 * Where each open directory of a mount with --rw has got to. An offset is the inode of an entry,
 * and a listing goes on after that entry's name; but a rename changes the name and keeps the inode.
 * So a bookmark keeps the names of the last page as they were given.
 */
#pragma once

#include "base/bytes.h"
#include "base/path.h"
#include "base/thread.h"

/* One thread at a time. */
struct bookmark {
    struct writer page;
    LIST_ENTRY(bookmark) link;
};

/* It starts zeroed. Any thread. */
struct bookmarks {
    pthread_mutex_t lock;
    LIST_HEAD(, bookmark) open;
};

/* NULL if there is no memory. */
struct bookmark *bookmark_open(struct bookmarks *bookmarks);
void bookmark_close(struct bookmarks *bookmarks, struct bookmark *bookmark);
void bookmarks_clear(struct bookmarks *bookmarks);

/* Begins a page after the entry `ino`. If that was on the last one, `name` becomes what it was. */
void bookmark_turn_page(struct bookmark *bookmark, uint64_t ino, char name[NAME_LENGTH_MAX + 1]);

void bookmark_add(struct bookmark *bookmark, uint64_t ino, const char *name);
