#include "client/pathfinder.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "client/inbox.h"

#define SEARCHES_AT_ONCE 128

struct search {
    struct pathfinder *finder;
    struct letter letter;
    uint64_t anchor;
    uint64_t ino;     /* how far it has got */
    const char *rest; /* of `path`, from there */
    bool has_ended;
    struct error error;
    char path[PATHFINDER_PATH_MAX + 1];
};

struct pathfinder {
    struct pathfinder_config config;
    uint64_t added, told; /* the searches between them are in the ring */
    unsigned lookups;
    struct search ring[SEARCHES_AT_ONCE];
    struct inbox answered;
};

struct pathfinder *pathfinder_create(const struct pathfinder_config *config)
{
    struct pathfinder *finder = calloc(1, sizeof *finder);

    if (!finder)
        return NULL;
    finder->config = *config;
    inbox_init(&finder->answered);
    return finder;
}

static void looked_up(void *arg, const struct catalog_answer *answer)
{
    struct search *search = arg;
    struct pathfinder *finder = search->finder;

    if (answer->node)
        search->ino = answer->node->ino;
    else if (answer->error->code == -ENOENT)
        error_set(&search->error, -ENOENT, "no such file or directory");
    else
        search->error = *answer->error;
    inbox_put(&finder->answered, &search->letter);
}

/* Takes the next name off the path, if the user may look it up. */
static int take_name(struct search *search, char name[NAME_LENGTH_MAX + 1], struct error *err)
{
    const struct pathfinder_config *config = &search->finder->config;
    size_t length = strcspn(search->rest, "/");
    struct node_copy at;

    if (namespace_get(client_names(config->client), search->ino, &at, err) < 0)
        return err->code;
    if (!S_ISDIR(at.node.entry.mode))
        return error_set(err, -ENOTDIR, "not a directory");
    if (!config->may_search(config->owner, &at.node))
        return error_set(err, -EACCES, "permission denied");
    if (length > NAME_LENGTH_MAX)
        return error_set(err, -ENAMETOOLONG, "a name may have %d bytes", NAME_LENGTH_MAX);
    *(char *)mempcpy(name, search->rest, length) = '\0';
    search->rest += length + (search->rest[length] == '/');
    return 0;
}

static void advance(struct search *search)
{
    struct pathfinder *finder = search->finder;
    char name[NAME_LENGTH_MAX + 1];

    search->has_ended =
        search->error.code < 0 || !*search->rest || take_name(search, name, &search->error) < 0;
    if (search->has_ended)
        return;
    finder->lookups++;
    catalog_lookup(client_catalog(finder->config.client), search->ino, name, FOREVER_MS, looked_up,
                   search);
}

static struct search *await_lookup(struct pathfinder *finder)
{
    finder->lookups--;
    return CONTAINER_OF(inbox_await_latest(&finder->answered), struct search, letter);
}

void pathfinder_destroy(struct pathfinder *finder)
{
    while (finder && finder->lookups > 0)
        await_lookup(finder);
    free(finder);
}

static int tell_first(struct pathfinder *finder, struct error *err)
{
    struct search *first = &finder->ring[finder->told++ % SEARCHES_AT_ONCE];

    while (!first->has_ended)
        advance(await_lookup(finder));
    return finder->config.found(finder->config.owner, first->anchor, first->path, first->ino,
                                first->error.code < 0 ? &first->error : NULL, err);
}

int pathfinder_add(struct pathfinder *finder, uint64_t anchor, const char *path, struct error *err)
{
    size_t size = strlen(path) + 1;

    assert(size <= PATHFINDER_PATH_MAX + 1);
    if (finder->added - finder->told == SEARCHES_AT_ONCE && tell_first(finder, err) < 0)
        return err->code;

    struct search *search = &finder->ring[finder->added++ % SEARCHES_AT_ONCE];
    search->finder = finder;
    search->anchor = search->ino = anchor;
    search->rest = memcpy(search->path, path, size);
    search->error.code = 0;
    advance(search);
    return 0;
}

int pathfinder_drain(struct pathfinder *finder, struct error *err)
{
    while (finder->told < finder->added)
        if (tell_first(finder, err) < 0)
            return err->code;
    return 0;
}
