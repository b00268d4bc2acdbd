/* Registered memory: stretches that do not overlap, in order, each with a berth in the pool. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "client/library/internal.h"

/* This and the next are under the lock. The index of the first that ends after `address`. */
static size_t index_for(const struct warmfs *fs, uintptr_t address)
{
    size_t low = 0;

    for (size_t high = fs->tract_count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (fs->tracts[middle]->end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static struct tract *find(const struct warmfs *fs, const void *byte)
{
    size_t at = index_for(fs, (uintptr_t)byte);

    return at < fs->tract_count && fs->tracts[at]->start <= (uintptr_t)byte ? fs->tracts[at] : NULL;
}

struct tract *tract_hold(struct warmfs *fs, const void *buffer, size_t size)
{
    if (fs->tract_count == 0)
        return NULL;
    pthread_mutex_lock(&fs->tracts_lock);
    struct tract *tract = find(fs, buffer);
    if (tract && size > tract->end - (uintptr_t)buffer)
        tract = NULL;
    if (tract)
        tract->reads++;
    pthread_mutex_unlock(&fs->tracts_lock);
    return tract;
}

void tract_let_go(struct tract *tract)
{
    if (tract)
        tract->reads--;
}

static struct pool *pool_of(struct warmfs *fs)
{
    return cluster_pool(client_cluster(fs->client));
}

static void free_tract(struct warmfs *fs, struct tract *tract)
{
    if (tract->berth)
        pool_remove_berth(pool_of(fs), tract->berth);
    free(tract);
}

/* Under the lock. */
static int insert(struct warmfs *fs, struct tract *tract, struct error *err)
{
    size_t at = index_for(fs, tract->start);

    if (at < fs->tract_count && fs->tracts[at]->start < tract->end)
        return error_set(err, -EEXIST, "some of that memory is registered already");
    struct tract **tracts =
        array_make_room(fs->tracts, fs->tract_count, &fs->tract_capacity, sizeof(struct tract *));
    if (!tracts)
        return error_no_memory(err);
    memmove(tracts + at + 1, tracts + at, (fs->tract_count++ - at) * sizeof(struct tract *));
    tracts[at] = tract;
    fs->tracts = tracts;
    return 0;
}

/* Pinning is slow, so it comes before the lock. */
static int add(struct warmfs *fs, void *memory, size_t size, struct error *err)
{
    if (!memory || size == 0 || size > UINTPTR_MAX - (uintptr_t)memory)
        return error_set(err, -EINVAL, "there is no memory to register");
    struct tract *tract = malloc(sizeof *tract);
    if (!tract)
        return error_no_memory(err);
    *tract = (struct tract){(uintptr_t)memory, (uintptr_t)memory + size};
    int rc = pool_of(fs) ? pool_add_berth(pool_of(fs), memory, size, &tract->berth, err) : 0;
    pthread_mutex_lock(&fs->tracts_lock);
    if (rc == 0)
        rc = insert(fs, tract, err);
    pthread_mutex_unlock(&fs->tracts_lock);
    if (rc < 0)
        free_tract(fs, tract);
    return rc;
}

int warmfs_register(struct warmfs *fs, void *memory, size_t size)
{
    int rc = library_enter(fs);

    if (rc < 0)
        return rc;
    rc = add(fs, memory, size, library_error());
    library_leave(fs);
    return rc;
}

/* Under the lock. */
static void take_out(struct warmfs *fs, const struct tract *tract)
{
    struct tract **place = fs->tracts + index_for(fs, tract->start);
    struct tract **last = fs->tracts + --fs->tract_count;

    memmove(place, place + 1, (size_t)(last - place) * sizeof(struct tract *));
}

int warmfs_unregister(struct warmfs *fs, void *memory)
{
    int rc = library_enter(fs);

    if (rc < 0)
        return rc;
    pthread_mutex_lock(&fs->tracts_lock);
    struct tract *tract = find(fs, memory);
    if (!tract || tract->start != (uintptr_t)memory)
        rc = error_set(library_error(), -ENOENT, "no registered memory starts there");
    else if (tract->reads > 0)
        rc = error_set(library_error(), -EBUSY, "a read into that memory is under way");
    else
        take_out(fs, tract);
    pthread_mutex_unlock(&fs->tracts_lock);
    if (rc == 0)
        free_tract(fs, tract);
    library_leave(fs);
    return rc;
}

void tracts_clear(struct warmfs *fs)
{
    for (size_t i = 0; i < fs->tract_count; i++)
        free_tract(fs, fs->tracts[i]);
    free(fs->tracts);
}
