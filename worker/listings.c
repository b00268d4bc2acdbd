/*
 * Callers name a directory by its whole path, and may have no right to list those above it. So the
 * namespace here is not a tree: each directory that is asked about hangs from one hook, under a
 * hash of its path, with its entries below it.
 *
 * So nothing follows when a directory is renamed, and the mount that has done it casts a doubt on
 * both paths. That hangs from the hook too, and outdates all that was seen below its path before.
 */
#include "worker/listings.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/crew.h"
#include "base/text.h"
#include "cache/catalog.h"
#include "transport/reply.h"

#define HOOK NAMESPACE_ROOT
#define HOOK_NAME_BYTES (2 * sizeof(struct file_key) + 2)
#define TRANSIT_MS 250 /* that a call may have spent on its way */

struct listings {
    struct stores *stores;
    /* All NULL without a catalog. */
    struct names *names;
    struct catalog *catalog;
    struct crew *clerk; /* one thread, so a directory is hooked once; that may wait for the disk */
};

struct inquiry {
    struct listings *listings;
    struct call *call;
    struct store *store;
    struct query query; /* its strings are the call's */
    int64_t arrived_ns;
    int64_t asked_ns; /* when the catalog or the store was; 0 if neither */
    bool has_clerk;
    pthread_t clerk; /* that asked the catalog, which answers there if it need not ask on */
    struct task task;
};

struct page {
    struct writer *entries;
    size_t limit;
    int64_t listed_ns;
    char last_name[NAME_LENGTH_MAX + 1];
    bool more;
};

static void ask_store(void *upstream, struct query *query)
{
    const struct listings *listings = upstream;
    struct store *store = stores_find(listings->stores, query->store, query->path, &query->error);

    if (store)
        store_query(store, query);
    else
        query->done(query);
}

static int start_catalog(struct listings *listings, const struct namespace_config *names,
                         struct error *err)
{
    int rc = namespace_open(names, &listings->names, err);

    if (rc < 0)
        return rc;
    const struct catalog_config config = {listings->names, listings->stores->for_catalog,
                                          SOURCES_MAX, ask_store, listings};
    rc = catalog_start(&config, &listings->catalog, err);
    return rc < 0 ? rc : crew_start("listings", 1, &listings->clerk, err);
}

int listings_start(struct stores *stores, const struct namespace_config *names,
                   struct listings **out, struct error *err)
{
    struct listings *listings = calloc(1, sizeof *listings);

    if (!listings)
        return error_no_memory(err);
    listings->stores = stores;

    int rc = names->dir ? start_catalog(listings, names, err) : 0;
    if (rc < 0) {
        listings_free(listings);
        return rc;
    }
    *out = listings;
    return 0;
}

void listings_free(struct listings *listings)
{
    if (!listings)
        return;
    crew_stop(listings->clerk);
    catalog_stop(listings->catalog);
    namespace_close(listings->names);
    free(listings);
}

static void close_account(const struct inquiry *inquiry)
{
    struct account *account = &inquiry->call->account;
    int64_t now_ns = clock_now_ns();
    bool was_known = inquiry->has_clerk && pthread_equal(inquiry->clerk, pthread_self());

    if (inquiry->asked_ns != 0 && !was_known)
        account->ns[PART_ORIGIN] = now_ns - inquiry->asked_ns;
    account_close(account, now_ns - inquiry->arrived_ns);
}

static void reply(struct query *query)
{
    struct inquiry *inquiry = CONTAINER_OF(query, struct inquiry, query);
    struct writer answer = {0};

    close_account(inquiry);
    if (query->error.code < 0) {
        reply_error(inquiry->call, &query->error);
    } else if (query->entries.failed) {
        reply_no_memory(inquiry->call);
    } else {
        answer_put(&answer, query);
        reply_copy(inquiry->call, &answer);
    }
    writer_free(&answer);
    query_clear(query);
    free(inquiry);
}

static void set_age(struct inquiry *inquiry, int64_t as_of_ns)
{
    inquiry->query.age_ms = howmany(MAX(inquiry->arrived_ns - as_of_ns, 0), NS_PER_MS);
}

static void name_found(void *arg, const struct catalog_answer *answer)
{
    struct inquiry *inquiry = arg;

    if (answer->node) {
        entry_put(&inquiry->query.entries, &answer->node->entry);
        set_age(inquiry, answer->node->seen_ns);
    } else {
        inquiry->query.error = *answer->error;
    }
    reply(&inquiry->query);
}

static bool add_to_page(void *arg, const struct node *node)
{
    struct page *page = arg;
    struct entry entry = node->entry;

    if (node->stale || node->seen_ns < page->listed_ns) /* the listing vouches only for its name */
        entry.version = "";
    page->more = page->entries->size > page->limit;
    if (!page->more) {
        entry_put(page->entries, &entry);
        (void)snprintf(page->last_name, sizeof page->last_name, "%s", node->entry.name);
    }
    return !page->more;
}

/* A cursor is the last name sent, so it outlasts a new listing and a restart of the worker. */
static void send_page(struct inquiry *inquiry, const struct node *directory)
{
    struct query *query = &inquiry->query;
    size_t limit = MIN(inquiry->call->reply_limit, CALL_REPLY_MAX);
    /* What is left over holds the entry that passes the limit, and the answer's other fields. */
    struct page page = {&query->entries, MAX(limit, ANSWER_BYTES_MIN) - ANSWER_BYTES_MIN,
                        directory->listed_ns};

    set_age(inquiry, directory->listed_ns);
    if (namespace_scan(inquiry->listings->names, directory->ino, query->cursor, add_to_page, &page,
                       &query->error) == 0 &&
        page.more) {
        query->next_cursor = strdup(page.last_name);
        if (!query->next_cursor)
            error_no_memory(&query->error);
    }
    reply(query);
}

static void directory_listed(void *arg, const struct catalog_answer *answer)
{
    struct inquiry *inquiry = arg;

    if (answer->node) {
        send_page(inquiry, answer->node);
    } else {
        inquiry->query.error = *answer->error;
        reply(&inquiry->query);
    }
}

static void name_by_hash(char *out, const char *store, const char *path, uint64_t salt)
{
    struct file_key hash = file_key_of(&(struct file_ref){store, path, "", .salt = salt});

    text_hex(out, hash.bytes, sizeof hash.bytes);
}

/* It holds for every view. */
static void name_doubt(char out[HOOK_NAME_BYTES], const char *store, const char *path)
{
    *out = '?';
    name_by_hash(out + 1, store, path, 0);
}

static void record_doubt(struct task *task)
{
    static const struct node hook = {.ino = HOOK, .path = ""};
    struct inquiry *inquiry = CONTAINER_OF(task, struct inquiry, task);
    struct query *query = &inquiry->query;
    char name[HOOK_NAME_BYTES];

    name_doubt(name, query->store, query->path);
    entry_put(&query->entries, &(struct entry){name, "", .mode = S_IFDIR});

    const struct sighting sighting = {&hook, query->store, 0, clock_now_ns(),
                                      reader_over(query->entries.data, query->entries.size)};
    if (query->entries.failed)
        reply_no_memory(inquiry->call);
    else if (namespace_record(inquiry->listings->names, &sighting, NULL, &query->error) < 0)
        reply_error(inquiry->call, &query->error);
    else
        call_reply(inquiry->call, NULL, 0, NULL);
    query_clear(query);
    free(inquiry);
}

/* Cuts the age that the query allows to that of each doubt on the directory or above it. */
static int heed_doubts(struct inquiry *inquiry, const char *directory)
{
    struct query *query = &inquiry->query;
    char path[PATH_LENGTH_MAX + 1];
    char name[HOOK_NAME_BYTES];
    struct node_copy doubt;

    (void)snprintf(path, sizeof path, "%s", directory);
    for (;;) {
        name_doubt(name, query->store, path);
        int found = namespace_find(inquiry->listings->names, HOOK, name, &doubt, &query->error);
        if (found > 0) /* ages are rounded up, so an equal one may be from before it */
            query->max_age_ms = MIN(query->max_age_ms, MAX(node_age_ms(doubt.node.seen_ns) - 1, 0));
        if (found < 0 || !*path)
            return MIN(found, 0);
        path[MAX(path_name(path) - path - 1, 0)] = '\0';
    }
}

/* The node's strings are not to be used. */
static int hook_directory(struct inquiry *inquiry, const char *path, struct node *out)
{
    struct names *names = inquiry->listings->names;
    struct error *err = &inquiry->query.error;
    char name[HOOK_NAME_BYTES];
    struct node_copy known;

    name_by_hash(name, inquiry->query.store, path, inquiry->store->first_view);

    int found = namespace_find(names, HOOK, name, &known, err);
    if (found < 0)
        return found;
    *out = (struct node){
        .parent = HOOK,
        .source = inquiry->store->index,
        .entry = {.name = name, .version = "", .mode = S_IFDIR},
        .path = path,
        .listed_ns = found ? known.node.listed_ns : NODE_NEVER,
        .seen_ns = NODE_ALWAYS,
        .ino = found ? known.node.ino : 0,
    };
    int rc = found ? 0 : namespace_graft(names, out, err);
    if (found && known.node.source != out->source) /* an earlier process numbered them otherwise */
        rc = namespace_set_source(names, out->ino, out->source, err);
    out->entry.name = out->path = NULL;
    return rc;
}

/* The first pages may have come from another worker, and the listing here may be an old one. */
static bool may_go_on_from(const struct inquiry *inquiry, const struct node *directory)
{
    const struct query *query = &inquiry->query;

    return directory->listed_ns != NODE_NEVER &&
           node_age_ms(directory->listed_ns) <= query->max_age_ms + query->listing_ms + TRANSIT_MS;
}

static void consult_catalog(struct task *task)
{
    struct inquiry *inquiry = CONTAINER_OF(task, struct inquiry, task);
    struct catalog *catalog = inquiry->listings->catalog;
    struct query *query = &inquiry->query;
    const char *name = path_name(query->path);
    char path[PATH_LENGTH_MAX + 1];
    struct node directory;

    inquiry->has_clerk = true;
    inquiry->clerk = pthread_self();
    inquiry->asked_ns = clock_now_ns();
    inquiry->call->account.ns[PART_QUEUE] = inquiry->asked_ns - inquiry->arrived_ns;
    (void)snprintf(path, sizeof path, "%s", query->path);
    if (query->kind == QUERY_STAT)
        path[MAX(name - query->path - 1, 0)] = '\0';

    if (heed_doubts(inquiry, path) < 0 || hook_directory(inquiry, path, &directory) < 0)
        reply(query);
    else if (query->kind == QUERY_STAT)
        catalog_lookup(catalog, directory.ino, name, query->max_age_ms, name_found, inquiry);
    else if (*query->cursor && may_go_on_from(inquiry, &directory))
        send_page(inquiry, &directory);
    else
        catalog_list(catalog, directory.ino, query->max_age_ms, directory_listed, inquiry);
}

/* It was there at the start and has no attributes, so a mount can begin during an outage. */
static void describe_top(struct query *query)
{
    entry_put(&query->entries, &(struct entry){path_name(query->path), "", .mode = S_IFDIR | 0755,
                                               OWNER_UNKNOWN, OWNER_UNKNOWN});
    reply(query);
}

static void ask_store_directly(struct inquiry *inquiry)
{
    inquiry->asked_ns = inquiry->arrived_ns;
    store_query(inquiry->store, &inquiry->query);
}

void listings_query(struct listings *listings, struct call *call)
{
    struct reader body = reader_over(call->body, call->body_size);
    struct inquiry *inquiry = malloc(sizeof *inquiry);

    if (!inquiry) {
        reply_no_memory(call);
        return;
    }
    *inquiry = (struct inquiry){
        .listings = listings,
        .call = call,
        .query = {.kind = call->op == OP_STAT ? QUERY_STAT : QUERY_LIST, .done = reply},
        .arrived_ns = clock_now_ns(),
        .task.run = consult_catalog,
    };

    struct query *query = &inquiry->query;
    if (!query_get(&body, query) || (listings->catalog && strlen(query->cursor) > NAME_LENGTH_MAX))
        error_set(&query->error, -EINVAL, "malformed STAT or LIST call");
    else
        inquiry->store = stores_find(listings->stores, query->store, query->path, &query->error);
    if (!inquiry->store) {
        reply(query);
        return;
    }

    /* A source's own folder is an entry of no directory that the worker may look at. */
    bool is_top = query->kind == QUERY_STAT && !strcmp(query->path, inquiry->store->prefix);
    if (listings->catalog && !is_top)
        crew_post(listings->clerk, &inquiry->task);
    else if (is_top && query->max_age_ms > 0 && !inquiry->store->traits->has_attributes)
        describe_top(query);
    else
        ask_store_directly(inquiry);
}

void listings_doubt(struct listings *listings, struct call *call)
{
    struct reader body = reader_over(call->body, call->body_size);
    struct inquiry *inquiry;
    struct place place;

    if (!place_get(&body, &place)) {
        reply_malformed(call, "DOUBT");
    } else if (!stores_find(listings->stores, place.store, place.path, &call->error)) {
        call_fail(call);
    } else if (!listings->catalog) {
        call_reply(call, NULL, 0, NULL);
    } else if (!(inquiry = malloc(sizeof *inquiry))) {
        reply_no_memory(call);
    } else {
        *inquiry =
            (struct inquiry){listings, call, .query = {.store = place.store, .path = place.path},
                             .task.run = record_doubt};
        crew_post(listings->clerk, &inquiry->task);
    }
}
