/* The top of a client's tree: one source as the whole, or each as a subdirectory. */
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

#include "base/clock.h"
#include "base/log.h"
#include "client/internal.h"
#include "client/placement.h"
#include "client/scatter.h"
#include "client/trip.h"

#define COMMON_INODES 4096

/* What the workers say of a source, gathered before anything is changed. */
struct graft {
    const struct source *source;
    struct branch *branch; /* the one that shows it already, or NULL */
    char *store;           /* NULL if a known one could not be asked about */
    struct offer offer;
    struct entry top;
    char *top_version;
    struct ufs *outlet;
};

struct comparison {
    struct scatter scatter;
    uint64_t inode;
    atomic_flag has_dissenter;
    char dissenter[MEMBER_NAME_LENGTH_MAX + 1];
};

static int malformed(struct error *err)
{
    return error_set(err, -EIO, "a worker's reply is malformed");
}

static int resolve(struct client *client, struct graft *graft, struct error *err)
{
    const struct source *source = graft->source;
    uint64_t key = placement_directory_key(source->store, source->prefix, strlen(source->prefix));
    struct writer body = {0};
    struct writer reply = {0};

    place_put(&body, &(struct place){source->store, source->prefix});
    int rc = trip_make(client->cluster, key, OP_RESOLVE, &body, OFFER_BYTES_MAX, &reply, err);
    struct reader reader = reader_over(reply.data, reply.size);
    if (rc == 0 && !offer_get(&reader, &graft->offer))
        rc = malformed(err);
    if (rc == 0 && !(graft->store = strdup(graft->offer.store)))
        rc = error_no_memory(err);
    if (rc == 0 && source->settings.metadata_ttl_ms != SOURCE_TTL_UNSET)
        graft->offer.ttl_ms = source->settings.metadata_ttl_ms;
    if (rc == 0 && source->settings.replicas > 0)
        graft->offer.replicas = (uint8_t)source->settings.replicas;
    graft->offer.store = graft->store;
    writer_free(&body);
    writer_free(&reply);
    return rc;
}

/* The entry's strings lie in the query. */
static bool get_top(struct reader reply, struct query *query, struct entry *out)
{
    if (!answer_get(&reply, query))
        return false;
    reply = reader_over(query->entries.data, query->entries.size);
    return entry_get(&reply, out);
}

int branches_stat_top(struct cluster *cluster, const char *store, const struct source *source,
                      int64_t max_age_ms, struct entry *out, char **version, struct error *err)
{
    struct query query = {QUERY_STAT, store, source->prefix, "", max_age_ms};
    struct writer body = {0};
    struct writer reply = {0};

    query_put(&body, &query);
    int rc =
        trip_make(cluster, client_query_key(&query), OP_STAT, &body, ANSWER_BYTES_MIN, &reply, err);
    if (rc == 0 && !get_top(reader_over(reply.data, reply.size), &query, out))
        rc = malformed(err);
    if (rc == -ENOENT || (rc == 0 && !S_ISDIR(out->mode))) {
        char url[SOURCE_URL_MAX];
        source_format_url(url, source->store, source->prefix);
        rc = error_set(err, -ENOENT, "%.400s %s; name a folder that exists", url,
                       rc == 0 ? "is a file" : "is not there");
    }
    if (rc == 0 && !(*version = strdup(out->version)))
        rc = error_no_memory(err);
    out->name = out->version = "";
    query_clear(&query);
    writer_free(&body);
    writer_free(&reply);
    return rc;
}

static void compare_top(struct scatter *scatter, struct peer *peer, const struct call *call)
{
    struct comparison *comparison = CONTAINER_OF(scatter, struct comparison, scatter);
    struct query answer = {0};
    struct entry top;

    bool differs = call->error.code == -ENOENT ||
                   (get_top(reader_over(call->data, call->size), &answer, &top) &&
                    ufs_directory_inode(top.version) != comparison->inode);
    if (differs && !atomic_flag_test_and_set(&comparison->has_dissenter))
        (void)snprintf(comparison->dissenter, sizeof comparison->dissenter, "%s",
                       peer_member(peer)->name);
    query_clear(&answer);
}

/* A worker on which NFS is not mounted would show its share of the names as absent. */
static int check_all_share(struct cluster *cluster, const struct graft *graft, struct error *err)
{
    struct comparison comparison = {{OP_STAT, CALL_SLOW, ANSWER_BYTES_MIN, compare_top},
                                    ufs_directory_inode(graft->top_version),
                                    ATOMIC_FLAG_INIT};
    struct writer body = {0};
    struct peer *peer;

    query_put(&body, &(struct query){QUERY_STAT, graft->store, graft->source->prefix, "", 1});
    for (size_t i = 0; (peer = cluster_worker(cluster, i)); i++)
        scatter_add(&comparison.scatter, peer, &body);
    scatter_wait(&comparison.scatter);
    writer_free(&body);
    if (!*comparison.dissenter)
        return 0;
    return error_set(err, -EINVAL,
                     "/%.400s is not the same directory on %s as on another worker; "
                     "is it mounted on all of them?",
                     graft->source->prefix, comparison.dissenter);
}

/* The tops of different disks have the same few inode numbers, so there the times count too. */
bool branches_are_one_directory(const char *version, const char *other)
{
    uint64_t inode = ufs_directory_inode(version);

    return inode == ufs_directory_inode(other) &&
           (inode >= COMMON_INODES || strcmp(version, other) == 0);
}

static bool has_name_of(const struct branch *branch, const struct source *source)
{
    const struct source *shown = branch->source;

    return !branch->is_removed && (!source->name || strcmp(shown->name, source->name) == 0);
}

bool branch_is_for(const struct branch *branch, const struct source *source)
{
    const struct source *shown = branch->source;

    return strcmp(shown->name ?: "", source->name ?: "") == 0 &&
           strcmp(shown->store, source->store) == 0 && strcmp(shown->prefix, source->prefix) == 0;
}

static struct branch *find_branch(struct client *client, const struct source *source)
{
    for (struct branch *at = client->branches; at < client->branches + client->branch_count; at++)
        if (!at->is_removed && branch_is_for(at, source))
            return at;
    return NULL;
}

/* A source that is shown already stays, with its old terms, if the workers cannot be asked. */
static int ask_workers(struct client *client, struct graft *graft, struct error *err)
{
    graft->branch = find_branch(client, graft->source);
    int rc = resolve(client, graft, err);
    if (graft->branch)
        return 0;
    if (rc == 0)
        rc = branches_stat_top(client->cluster, graft->store, graft->source,
                               MAX(graft->offer.ttl_ms, 1), &graft->top, &graft->top_version, err);
    if (rc == 0 && graft->source->kind == SOURCE_LOCAL && cluster_census(client->cluster).up > 1)
        rc = check_all_share(client->cluster, graft, err);
    return rc;
}

static int open_outlet(struct client *client, struct graft *graft, struct error *err)
{
    const struct branch *branch = graft->branch;
    struct workers_view view = {branch ? client->served[branch - client->branches].store
                                       : graft->store};

    if (graft->source->kind == SOURCE_LOCAL && cluster_config(client->cluster)->has_members)
        view.top_version = branch ? branch->top_version : graft->top_version;
    return outlets_open(&client->outlets, graft->source, &view, &graft->outlet, err);
}

static int prepare(struct client *client, struct graft *graft, struct error *err)
{
    int rc = ask_workers(client, graft, err);

    if (rc == 0 && graft->source->settings.rw && client->writes)
        rc = open_outlet(client, graft, err);
    return rc < 0 && graft->source->name ? error_wrap(err, "[%s]", graft->source->name) : rc;
}

static void set_terms(struct client *client, struct branch *branch, const struct graft *graft)
{
    branch->source = graft->source;
    branch->outlet = graft->outlet;
    if (!graft->store)
        return;
    branch->replicas = graft->offer.replicas;
    branch->view = graft->offer.view;
    client->served[branch - client->branches].ttl_ms = graft->offer.ttl_ms;
}

int branch_graft(struct client *client, uint32_t index, struct error *err)
{
    struct branch *branch = &client->branches[index];
    const struct source *source = branch->source;
    struct node top = {.ino = source->name ? 0 : NAMESPACE_ROOT,
                       .parent = NAMESPACE_ROOT,
                       .source = index,
                       .entry = branch->top,
                       .path = source->prefix,
                       .listed_ns = NODE_NEVER,
                       .seen_ns = NODE_ALWAYS};

    top.entry.name = source->name ?: "";
    int rc = namespace_graft(client->names, &top, err);
    branch->top_ino = top.ino;
    return rc;
}

/* The new ones count only once the estate has them. Until then their strings are the grafts'. */
static int add_branches(struct client *client, struct graft *grafts, size_t graft_count,
                        struct error *err)
{
    uint32_t count = client->branch_count;

    for (struct graft *graft = grafts; graft < grafts + graft_count; graft++) {
        if (graft->branch)
            continue;
        if (count == SOURCES_MAX)
            return error_set(err, -EINVAL, "a mount can have had %d sources since its start",
                             SOURCES_MAX);
        client->branches[count] =
            (struct branch){.top_version = graft->top_version, .top = graft->top};
        client->served[count] = (struct catalog_source){graft->store, client->salt};
        set_terms(client, &client->branches[count++], graft);
    }
    if (branches_keep(client, count, err) < 0)
        return err->code;
    for (struct graft *graft = grafts; graft < grafts + graft_count; graft++) {
        if (graft->branch) {
            set_terms(client, graft->branch, graft);
        } else {
            graft->branch = &client->branches[client->branch_count++];
            graft->store = graft->top_version = NULL;
        }
    }
    return 0;
}

static int remove_unless_wanted(struct client *client, struct branch *branch,
                                const struct graft *grafts, const struct tree_change *change,
                                struct error *err)
{
    const struct source *source = branch->source;
    bool is_replaced = false;

    for (size_t i = 0; i < change->sources->count; i++) {
        if (grafts[i].branch == branch)
            return 0;
        is_replaced |= has_name_of(branch, grafts[i].source);
    }
    branch->is_removed = true;
    branch->outlet = NULL;
    if ((!is_replaced &&
         namespace_forget(client->names, NAMESPACE_ROOT, source->name, NODE_ALWAYS, err) < 0) ||
        namespace_set_stale(client->names, branch->top_ino, NODE_ALWAYS, err) < 0)
        return err->code;
    if (change->outdated)
        change->outdated(change->arg, branch->top_ino);
    return 0;
}

static int apply(struct client *client, struct graft *grafts, const struct tree_change *change,
                 struct error *err)
{
    uint32_t old_count = client->branch_count;
    int rc = add_branches(client, grafts, change->sources->count, err);

    for (uint32_t i = old_count; rc == 0 && i < client->branch_count; i++)
        rc = branch_graft(client, i, err);
    if (rc == 0 && branches_keep(client, client->branch_count, err) < 0)
        log_warn("a restart would undo new terms of the sources: %s", err->text);
    for (uint32_t i = 0; rc == 0 && i < old_count; i++)
        if (!client->branches[i].is_removed)
            rc = remove_unless_wanted(client, &client->branches[i], grafts, change, err);
    return rc;
}

int client_change_tree(struct client *client, const struct tree_change *change, struct error *err)
{
    size_t count = change->sources->count;
    struct graft *grafts = calloc(count, sizeof *grafts);
    int rc = 0;

    if (!grafts)
        return error_no_memory(err);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        grafts[i].source = &change->sources->items[i];
        rc = prepare(client, &grafts[i], err);
    }
    if (rc == 0)
        rc = apply(client, grafts, change, err);
    for (size_t i = 0; i < count; i++) {
        free(grafts[i].store);
        free(grafts[i].top_version);
    }
    free(grafts);
    return rc;
}

/* The directory that holds named sources. No store lists it, so it never gets old. */
static int graft_top(struct client *client, struct error *err)
{
    struct node top = {.ino = NAMESPACE_ROOT,
                       .parent = NAMESPACE_ROOT,
                       .source = CLIENT_TOP_SOURCE,
                       .entry = {.name = "",
                                 .version = "",
                                 .mtime_ns = time(NULL) * NS_PER_S,
                                 .mode = S_IFDIR | 0755,
                                 .uid = OWNER_UNKNOWN,
                                 .gid = OWNER_UNKNOWN},
                       .path = "",
                       .listed_ns = NODE_ALWAYS,
                       .seen_ns = NODE_ALWAYS};
    struct node_copy known;

    client->served[top.source].store = "";
    client->served[top.source].ttl_ms = FOREVER_MS;
    int rc = namespace_get(client->names, NAMESPACE_ROOT, &known, err);
    return rc == -ESTALE ? namespace_graft(client->names, &top, err) : rc;
}

int branches_plant(struct client *client, const struct sources *sources, struct error *err)
{
    if (sources->items[0].name && graft_top(client, err) < 0)
        return err->code;
    int rc = branches_inherit(client, sources, err);
    return rc != 0 ? MIN(rc, 0) : client_change_tree(client, &(struct tree_change){sources}, err);
}

void branches_clear(struct client *client)
{
    outlets_close(&client->outlets);
    for (uint32_t i = 0; i < client->branch_count; i++) {
        free((char *)client->served[i].store);
        free(client->branches[i].top_version);
    }
    sources_free(&client->inherited);
}

const struct source *client_source(const struct client *client, const struct node *node)
{
    return node->source == CLIENT_TOP_SOURCE ? NULL : client->branches[node->source].source;
}

struct ufs *client_outlet(const struct client *client, const struct node *node)
{
    return node->source == CLIENT_TOP_SOURCE ? NULL : client->branches[node->source].outlet;
}
