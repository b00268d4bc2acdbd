/* Registered memory: a tree of stretches that do not overlap, each with a berth in the pool. */
#include <search.h>
#include <stdlib.h>

#include "client/library/internal.h"

/* Those that overlap are equal. */
static int compare(const void *left, const void *right)
{
    const struct tract *one = left;
    const struct tract *other = right;

    return one->end <= other->start ? -1 : one->start >= other->end;
}

/* Under the lock. */
static struct tract *find(struct warmfs *fs, const void *byte)
{
    const struct tract key = {(uintptr_t)byte, (uintptr_t)byte + 1};
    struct tract *const *found = tfind(&key, &fs->tracts, compare);

    return found ? *found : NULL;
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

static int insert(struct warmfs *fs, struct tract *tract, struct error *err)
{
    pthread_mutex_lock(&fs->tracts_lock);
    struct tract *const *place = tsearch(tract, &fs->tracts, compare);
    int rc = !place           ? error_no_memory(err)
             : *place != tract ? error_set(err, -EEXIST, "some of that memory is registered already")
                              : 0;
    fs->tract_count += rc == 0;
    pthread_mutex_unlock(&fs->tracts_lock);
    return rc;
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
    if (rc == 0)
        rc = insert(fs, tract, err);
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
    (void)tdelete(tract, &fs->tracts, compare);
    fs->tract_count--;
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
    while (fs->tracts) {
        struct tract *tract = *(struct tract **)fs->tracts; /* a node starts with its key */

        take_out(fs, tract);
        free_tract(fs, tract);
    }
}
