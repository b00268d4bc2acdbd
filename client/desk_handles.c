/* The table of handles, and what an heir must know of each. */
#include <stdlib.h>

#include "client/desk_state.h"

struct handle *handle_reclaim(struct desk *desk, struct ticket ticket, uint64_t ino)
{
    struct open_file *file = ticket.is_repeated ? open_file_get(desk, ino, false) : NULL;
    struct handle *handle;

    if (!file)
        return NULL;
    pthread_mutex_lock(&desk->lock);
    LIST_FOREACH(handle, &file->handles, link)
        if (handle->is_inherited && handle->ticket == ticket.number && !handle->is_lost &&
            handle->state != HANDLE_CLOSING)
            break;
    if (handle)
        handle->is_inherited = false;
    pthread_mutex_unlock(&desk->lock);
    open_file_let_go(file);
    return handle;
}

int handle_make(struct desk *desk, struct ticket ticket, uint64_t ino, struct handle **out,
                struct error *err)
{
    if ((*out = handle_reclaim(desk, ticket, ino)))
        return 0;
    struct handle *handle = calloc(1, sizeof *handle);
    struct open_file *file = handle ? open_file_get(desk, ino, true) : NULL;

    int rc = file ? logbook_add(desk->handle_book, handle, &handle->id, err) : error_no_memory(err);
    if (rc < 0) {
        open_file_let_go(file);
        free(handle);
        return rc;
    }
    handle->file = file;
    handle->ticket = ticket.number;
    pthread_mutex_lock(&desk->lock);
    LIST_INSERT_HEAD(&file->handles, handle, link);
    pthread_mutex_unlock(&desk->lock);
    *out = handle;
    return 0;
}

/* A reader's handle that nobody has been given does no harm, so it is spared a second write. */
void handle_offer(struct handle *handle)
{
    struct desk *desk = handle->file->desk;

    pthread_mutex_lock(&desk->lock);
    handle->state = handle->writes ? HANDLE_OFFERED : HANDLE_OPEN;
    handle_save(handle);
    pthread_mutex_unlock(&desk->lock);
}

void handle_add_author(struct handle *handle, pid_t thread)
{
    struct desk *desk = handle->file->desk;
    struct authors authors = handle->authors;

    authors_add(&authors, thread);
    pthread_mutex_lock(&desk->lock);
    handle->authors = authors;
    handle_save(handle);
    pthread_mutex_unlock(&desk->lock);
}

void handle_remove(struct handle *handle)
{
    struct open_file *file = handle->file;

    pthread_mutex_lock(&file->desk->lock);
    LIST_REMOVE(handle, link);
    logbook_erase(file->desk->handle_book, handle->id);
    pthread_mutex_unlock(&file->desk->lock);
    free(handle);
    open_file_let_go(file);
}

static struct handle *advance(struct desk *desk, uint64_t id, enum handle_state state)
{
    pthread_mutex_lock(&desk->lock);
    struct handle *handle = logbook_owner(desk->handle_book, id);
    if (handle && handle->state == HANDLE_CLOSING)
        handle = NULL;
    if (handle && handle->state != state) {
        handle->state = state;
        if (handle->writes)
            handle_save(handle);
    }
    pthread_mutex_unlock(&desk->lock);
    return handle;
}

struct handle *desk_find_handle(struct desk *desk, uint64_t id)
{
    return advance(desk, id, HANDLE_OPEN);
}

struct handle *desk_take_handle(struct desk *desk, uint64_t id)
{
    return advance(desk, id, HANDLE_CLOSING);
}

uint64_t handle_id(const struct handle *handle)
{
    return handle->id;
}

uint64_t handle_ino(const struct handle *handle)
{
    return handle->file->ino;
}

bool handle_writes(const struct handle *handle)
{
    return handle->writes || handle->is_lost;
}

bool handle_is_staged(const struct handle *handle)
{
    return handle->file->staged;
}
