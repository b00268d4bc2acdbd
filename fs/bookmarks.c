#include "fs/bookmarks.h"

#include <stdlib.h>
#include <string.h>

struct bookmark *bookmark_open(struct bookmarks *bookmarks)
{
    struct bookmark *bookmark = calloc(1, sizeof *bookmark);

    if (!bookmark)
        return NULL;
    pthread_mutex_lock(&bookmarks->lock);
    LIST_INSERT_HEAD(&bookmarks->open, bookmark, link);
    pthread_mutex_unlock(&bookmarks->lock);
    return bookmark;
}

void bookmark_close(struct bookmarks *bookmarks, struct bookmark *bookmark)
{
    pthread_mutex_lock(&bookmarks->lock);
    LIST_REMOVE(bookmark, link);
    pthread_mutex_unlock(&bookmarks->lock);
    writer_free(&bookmark->page);
    free(bookmark);
}

void bookmarks_clear(struct bookmarks *bookmarks)
{
    for (struct bookmark *at = LIST_FIRST(&bookmarks->open), *next; at; at = next) {
        next = LIST_NEXT(at, link);
        bookmark_close(bookmarks, at);
    }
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
    bookmark->page.failed = false;
    bookmark_add(bookmark, ino, name);
}

void bookmark_add(struct bookmark *bookmark, uint64_t ino, const char *name)
{
    put_u64(&bookmark->page, ino);
    put_string(&bookmark->page, name);
}
