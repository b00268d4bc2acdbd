/*
 * Where each open directory of a mount with --rw has got to. An offset is the inode of an entry,
 * and a listing goes on after that entry's name; but a rename changes the name and keeps the inode.
 * So a bookmark keeps the names of the last page as they were given, for an heir too.
 */
#pragma once

#include "base/path.h"
#include "client/logbook.h"

/* Any thread. */
struct bookmarks;

/* One thread at a time. */
struct bookmark;

int bookmarks_start(struct estate *estate, struct bookmarks **out, struct error *err);

/* NULL is allowed. */
void bookmarks_free(struct bookmarks *bookmarks);

/* Gives an id that is never 0, nor that of another bookmark, in any process. */
int bookmark_open(struct bookmarks *bookmarks, uint64_t *id, struct error *err);

/* Both allow an id that none has. The second then gives NULL. */
void bookmark_close(struct bookmarks *bookmarks, uint64_t id);
struct bookmark *bookmark_find(struct bookmarks *bookmarks, uint64_t id);

/* Begins a page after the entry `ino`. If that was on the last one, `name` becomes what it was. */
void bookmark_turn_page(struct bookmark *bookmark, uint64_t ino, char name[NAME_LENGTH_MAX + 1]);

/* False if the page has no room for it. */
bool bookmark_add(struct bookmark *bookmark, uint64_t ino, const char *name);

/* Before the page is given to the kernel. */
void bookmark_save(struct bookmark *bookmark);
