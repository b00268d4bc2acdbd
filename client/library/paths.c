/* From paths to nodes, through the client's catalog: stat, open and list. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "client/await.h"
#include "client/library/internal.h"

#define PAGE_NAMES 256

_Static_assert(sizeof(struct warmfs_info) == 64, "its size is a promise");

struct awaited_search {
    struct search search;
    struct latch answered;
};

struct listing {
    size_t count;
    struct listed {
        struct warmfs_info info;
        char name[NAME_LENGTH_MAX + 1];
    } page[PAGE_NAMES];
};

/* Passes over slashes and the name ".". */
static const char *skip_to_name(const char *path)
{
    while (*path == '/' || (*path == '.' && (path[1] == '/' || !path[1])))
        path++;
    return path;
}

static void keep_node(struct search *search, const struct node *node)
{
    size_t path_bytes = strlen(node->path) + 1;
    size_t version_bytes = strlen(node->entry.version) + 1;
    struct warmfs_file *file = malloc(sizeof *file + path_bytes + version_bytes);

    if (!file) {
        error_no_memory(&search->error);
        return;
    }
    file->fs = search->fs;
    file->node = *node;
    file->node.path = memcpy(file->strings, node->path, path_bytes);
    file->node.entry.version =
        memcpy(file->strings + path_bytes, node->entry.version, version_bytes);
    file->node.entry.name = path_name(file->node.path);
    search->found = file;
}

static void on_looked_up(void *arg, const struct catalog_answer *answer)
{
    struct search *search = arg;
    const struct node *node = answer->node;

    if (!node)
        search->error = *answer->error;
    else if (*search->rest && !S_ISDIR(node->entry.mode))
        error_set(&search->error, -ENOTDIR, "%s is not a directory", node->entry.name);
    else if (*skip_to_name(search->rest))
        search->directory = node->ino;
    else
        keep_node(search, node);
    search->answered(search);
}

void search_begin(struct search *search, struct warmfs *fs, const char *path)
{
    search->fs = fs;
    search->rest = path;
    search->directory = NAMESPACE_ROOT;
    search->found = NULL;
    search->error.code = 0;
}

static void find_top(struct search *search)
{
    struct node_copy top;

    if (namespace_get(client_names(search->fs->client), NAMESPACE_ROOT, &top, &search->error) == 0)
        keep_node(search, &top.node);
}

void search_step(struct search *search)
{
    const char *start = skip_to_name(search->rest);
    size_t length = (size_t)(strchrnul(start, '/') - start);
    char name[NAME_LENGTH_MAX + 1];

    if (length == 0) {
        find_top(search);
    } else if (length > NAME_LENGTH_MAX) {
        error_set(&search->error, -ENAMETOOLONG, "a name may have %d bytes", NAME_LENGTH_MAX);
    } else if (length == 2 && memcmp(start, "..", 2) == 0) {
        error_set(&search->error, -EINVAL, "a path may not hold \"..\"");
    } else {
        *(char *)mempcpy(name, start, length) = '\0';
        search->rest = start + length;
        catalog_lookup(client_catalog(search->fs->client), search->directory, name, FOREVER_MS,
                       on_looked_up, search);
        return;
    }
    search->answered(search);
}

static void end_wait(struct search *search)
{
    latch_open(&CONTAINER_OF(search, struct awaited_search, search)->answered);
}

/* Within a call. NULL on failure, which is then the thread's error. */
static struct warmfs_file *find(struct warmfs *fs, const char *path)
{
    struct awaited_search awaited;

    awaited.search.answered = end_wait;
    for (search_begin(&awaited.search, fs, path); !search_has_ended(&awaited.search);) {
        awaited.answered = LATCH_INIT;
        search_step(&awaited.search);
        latch_wait(&awaited.answered);
    }
    if (!awaited.search.found)
        *library_error() = awaited.search.error;
    return awaited.search.found;
}

static struct warmfs_info info_of(const struct entry *entry)
{
    return (struct warmfs_info){entry_is_bare(entry) ? WARMFS_SIZE_UNKNOWN : entry->size,
                                entry->mtime_ns, entry->mode};
}

static int enter_with(struct warmfs *fs, const char *path, bool has_the_rest)
{
    if (!path || !has_the_rest)
        return error_set(library_error(), -EINVAL, "an argument is NULL");
    return library_enter(fs);
}

int warmfs_stat(struct warmfs *fs, const char *path, struct warmfs_info *out)
{
    int rc = enter_with(fs, path, out);

    if (rc < 0)
        return rc;
    struct warmfs_file *file = find(fs, path);
    library_leave(fs);
    if (!file)
        return library_blame(library_error(), "stat", path);
    *out = info_of(&file->node.entry);
    free(file);
    return 0;
}

int warmfs_open(struct warmfs *fs, const char *path, struct warmfs_info *info,
                struct warmfs_file **out)
{
    int rc = enter_with(fs, path, out);

    if (rc < 0)
        return rc;
    struct warmfs_file *file = find(fs, path);
    if (file && S_ISDIR(file->node.entry.mode)) {
        error_set(library_error(), -EISDIR, "it is a directory");
        free(file);
        file = NULL;
    }
    if (file)
        fs->holds++;
    library_leave(fs);
    if (!file)
        return library_blame(library_error(), "open", path);
    if (info)
        *info = info_of(&file->node.entry);
    *out = file;
    return 0;
}

void warmfs_close(struct warmfs_file *file)
{
    if (file)
        library_let_go(file->fs);
    free(file);
}

static bool add_to_page(void *arg, const struct node *node)
{
    struct listing *listing = arg;
    struct listed *listed = &listing->page[listing->count++];

    listed->info = info_of(&node->entry);
    (void)snprintf(listed->name, sizeof listed->name, "%s", node->entry.name);
    return listing->count < PAGE_NAMES;
}

/* Within a call. Has the catalog list the directory, and gives its number. */
static int prepare_listing(struct warmfs *fs, const char *path, uint64_t *ino)
{
    struct awaited_answer listed = AWAITED_ANSWER_INIT(library_error());
    struct warmfs_file *directory = find(fs, path);

    if (!directory)
        return library_error()->code;
    const bool is_directory = S_ISDIR(directory->node.entry.mode);
    *ino = directory->node.ino;
    free(directory);
    if (!is_directory)
        return error_set(library_error(), -ENOTDIR, "it is not a directory");
    client_list(fs->client, *ino, awaited_answer_take, &listed);
    return awaited_answer_wait(&listed);
}

static int fill_page(struct warmfs *fs, uint64_t directory, const char *after, const char *path,
                     struct listing *listing)
{
    struct error *err = library_error();
    int rc = library_enter(fs);

    if (rc < 0)
        return rc;
    listing->count = 0;
    rc = namespace_scan(client_names(fs->client), directory, after, add_to_page, listing, err);
    library_leave(fs);
    return rc < 0 ? library_blame(err, "list", path) : 0;
}

/*
 * The visitor runs outside any transaction and any call, since it may fork, disconnect or never
 * return: an interpreter that is ending stops its other threads there.
 */
static int visit_pages(struct warmfs *fs, uint64_t directory, const char *path,
                       struct listing *listing, warmfs_visit *visit, void *arg)
{
    char after[NAME_LENGTH_MAX + 1] = "";

    for (;; memcpy(after, listing->page[PAGE_NAMES - 1].name, sizeof after)) {
        int rc = fill_page(fs, directory, after, path, listing);

        for (size_t i = 0; rc == 0 && i < listing->count; i++)
            rc = visit(arg, listing->page[i].name, &listing->page[i].info);
        if (rc != 0 || listing->count < PAGE_NAMES)
            return rc;
    }
}

int warmfs_list(struct warmfs *fs, const char *path, warmfs_visit *visit, void *arg)
{
    uint64_t directory = 0;
    int rc = enter_with(fs, path, visit);

    if (rc < 0)
        return rc;
    struct listing *listing = malloc(sizeof *listing);
    rc = listing ? prepare_listing(fs, path, &directory) : error_no_memory(library_error());
    fs->holds++;
    library_leave(fs);
    rc = rc < 0 ? library_blame(library_error(), "list", path)
                : visit_pages(fs, directory, path, listing, visit, arg);
    library_let_go(fs);
    free(listing);
    return rc;
}
