/* A bookmark's record is its page: for each entry a 64-bit inode and a name. */
#include "fs/bookmarks.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/thread.h"

#define PAGE_BYTES LOGBOOK_RECORD_BYTES_MAX

struct bookmark {
    struct logbook *book;
    uint64_t id;
    LIST_ENTRY(bookmark) link;
    atomic_bool
        is_saved; /* orders one thread's page before the next's, as the kernel does unseen */
    struct writer page;
    uint8_t bytes[PAGE_BYTES];
};

struct bookmarks {
    struct logbook *book;
    pthread_mutex_t lock;
    LIST_HEAD(, bookmark) open;
};

static void enter(struct bookmarks *bookmarks, struct bookmark *bookmark)
{
    bookmark->book = bookmarks->book;
    bookmark->is_saved = false;
    bookmark->page = writer_over(bookmark->bytes, sizeof bookmark->bytes);
    pthread_mutex_lock(&bookmarks->lock);
    LIST_INSERT_HEAD(&bookmarks->open, bookmark, link);
    pthread_mutex_unlock(&bookmarks->lock);
}

static int inherit(void *arg, uint64_t id, struct reader *record, struct error *err)
{
    struct bookmarks *bookmarks = arg;
    struct bookmark *bookmark = malloc(sizeof *bookmark);

    if (!bookmark)
        return error_no_memory(err);
    bookmark->id = id;
    enter(bookmarks, bookmark);
    put_bytes(&bookmark->page, record->next, record->left);
    logbook_set_owner(bookmarks->book, id, bookmark);
    return 0;
}

int bookmarks_start(struct estate *estate, struct bookmarks **out, struct error *err)
{
    static const struct logbook_format format = {"bookmarks", 1, PAGE_BYTES};
    struct bookmarks *bookmarks = *out = calloc(1, sizeof *bookmarks);

    if (!bookmarks)
        return error_no_memory(err);
    pthread_mutex_init(&bookmarks->lock, NULL);
    if (logbook_open(estate, &format, &bookmarks->book, err) < 0)
        return err->code;
    return logbook_replay(bookmarks->book, inherit, bookmarks, err);
}

void bookmarks_free(struct bookmarks *bookmarks)
{
    if (!bookmarks)
        return;
    for (struct bookmark *at = LIST_FIRST(&bookmarks->open), *next; at; at = next) {
        next = LIST_NEXT(at, link);
        free(at);
    }
    logbook_close(bookmarks->book);
    free(bookmarks);
}

int bookmark_open(struct bookmarks *bookmarks, uint64_t *id, struct error *err)
{
    struct bookmark *bookmark = malloc(sizeof *bookmark);

    if (!bookmark)
        return error_no_memory(err);
    if (logbook_add(bookmarks->book, bookmark, &bookmark->id, err) < 0) {
        free(bookmark);
        return err->code;
    }
    enter(bookmarks, bookmark);
    bookmark_save(bookmark);
    *id = bookmark->id;
    return 0;
}

void bookmark_close(struct bookmarks *bookmarks, uint64_t id)
{
    struct bookmark *bookmark = bookmark_find(bookmarks, id);

    if (!bookmark)
        return;
    logbook_erase(bookmarks->book, id);
    pthread_mutex_lock(&bookmarks->lock);
    LIST_REMOVE(bookmark, link);
    pthread_mutex_unlock(&bookmarks->lock);
    free(bookmark);
}

struct bookmark *bookmark_find(struct bookmarks *bookmarks, uint64_t id)
{
    struct bookmark *bookmark = logbook_owner(bookmarks->book, id);

    if (bookmark)
        (void)atomic_load(&bookmark->is_saved);
    return bookmark;
}

/* The kernel may take none of the new page, and ask for it again; so it begins with `ino`. */
void bookmark_turn_page(struct bookmark *bookmark, uint64_t ino, char name[NAME_LENGTH_MAX + 1])
{
    for (struct reader page = reader_over(bookmark->page.data, bookmark->page.size);
         page.left > 0 && !page.failed;) {
        bool is_it = get_u64(&page) == ino;
        const char *given = get_string(&page, NAME_LENGTH_MAX);

        if (is_it && !page.failed)
            memcpy(name, given, strlen(given) + 1);
    }
    bookmark->page.size = 0;
    bookmark_add(bookmark, ino, name);
}

bool bookmark_add(struct bookmark *bookmark, uint64_t ino, const char *name)
{
    struct writer page = bookmark->page;

    put_u64(&page, ino);
    put_string(&page, name);
    if (!page.failed)
        bookmark->page = page;
    return !page.failed;
}

void bookmark_save(struct bookmark *bookmark)
{
    logbook_write(bookmark->book, bookmark->id, &bookmark->page);
    bookmark->is_saved = true;
}
