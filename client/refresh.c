/*
 * Asks the origin again about all that the namespace knows under a path, and no more: each
 * directory that has been listed is listed, and then each name that no listing has vouched for is
 * looked up.
 */
#include <errno.h>
#include <semaphore.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "client/internal.h"

#define QUESTIONS_AT_ONCE 32

struct refresh {
    struct client *client;
    const struct refresh_request *request;
    struct node_copy top;
    int64_t began_ns;
    sem_t room;
    pthread_mutex_t lock; /* over `error` */
    struct error error;
};

typedef int visit_fn(struct refresh *refresh, const struct node *node, struct error *err);

static bool covers(const struct refresh *refresh, const struct node *node)
{
    const struct node *top = &refresh->top.node;

    return !client_source(refresh->client, top) ||
           (node->source == top->source && path_below(top->path, node->path));
}

/* Visits the top and every node below it, those that have been replaced too. */
static int visit_all(struct refresh *refresh, visit_fn *visit, struct error *err)
{
    struct node_copy at = {.node.ino = 0};
    int rc;

    if (!S_ISDIR(refresh->top.node.entry.mode))
        return visit(refresh, &refresh->top.node, err);
    while ((rc = namespace_next(refresh->client->names, at.node.ino, &at, err)) > 0)
        if (covers(refresh, &at.node) && visit(refresh, &at.node, err) < 0)
            return err->code;
    return rc;
}

static void answered(void *arg, const struct catalog_answer *answer)
{
    struct refresh *refresh = arg;

    pthread_mutex_lock(&refresh->lock);
    if (answer->error && answer->error->code != -ENOENT)
        refresh->error = *answer->error;
    pthread_mutex_unlock(&refresh->lock);
    sem_post(&refresh->room);
}

static void take_room(struct refresh *refresh)
{
    while (sem_wait(&refresh->room) < 0)
        continue;
}

/* A refusal is about one name, but any other failure would only be repeated. */
static int check_may_go_on(struct refresh *refresh, struct error *err)
{
    pthread_mutex_lock(&refresh->lock);
    bool has_failed = refresh->error.code < 0 && refresh->error.code != -EACCES;
    if (has_failed)
        *err = refresh->error;
    pthread_mutex_unlock(&refresh->lock);
    if (has_failed)
        return err->code;
    return refresh->request->is_cancelled(refresh->request->arg)
               ? error_set(err, -EINTR, "interrupted")
               : 0;
}

/* 1 if the node's name still leads to it, with `named` as it is now, and 0 if not. */
static int is_current(struct refresh *refresh, const struct node *node, struct node_copy *named,
                      struct error *err)
{
    struct names *names = refresh->client->names;

    if (node->ino == NAMESPACE_ROOT)
        return namespace_get(names, node->ino, named, err) < 0 ? err->code : 1;
    int rc = namespace_find(names, node->parent, node->entry.name, named, err);
    return rc <= 0 ? rc : named->node.ino == node->ino;
}

/* A directory whose name is gone is listed too: that drops its names, in case it comes back. */
static int list_again(struct refresh *refresh, const struct node *node, struct error *err)
{
    struct client *client = refresh->client;
    struct node_copy named;

    if (!S_ISDIR(node->entry.mode) ||
        (node->listed_ns == NODE_NEVER && !catalog_is_listing(client->catalog, node->ino)))
        return 0;
    int found = node->ino == NAMESPACE_ROOT
                    ? 0
                    : namespace_find(client->names, node->parent, node->entry.name, &named, err);
    if (found < 0 || check_may_go_on(refresh, err) < 0)
        return err->code;
    if (!found || named.node.ino == node->ino) {
        take_room(refresh);
        catalog_list(client->catalog, node->ino, 0, answered, refresh);
    }
    return 0;
}

static int look_up_again(struct refresh *refresh, const struct node *node, struct error *err)
{
    struct node_copy named;

    if (node->ino == NAMESPACE_ROOT)
        return 0;
    int current = is_current(refresh, node, &named, err);
    if (current < 0 || check_may_go_on(refresh, err) < 0)
        return err->code;
    if (node->ino == refresh->top.node.ino ||
        (current && !named.node.stale && named.node.seen_ns < refresh->began_ns)) {
        take_room(refresh);
        catalog_lookup(refresh->client->catalog, node->parent, node->entry.name, 0, answered,
                       refresh);
    }
    return 0;
}

/* Returns once every question that `ask` has put is answered. */
static int ask_all(struct refresh *refresh, visit_fn *ask, struct error *err)
{
    sem_init(&refresh->room, 0, QUESTIONS_AT_ONCE);
    int rc = visit_all(refresh, ask, err);
    for (int i = 0; i < QUESTIONS_AT_ONCE; i++)
        take_room(refresh);
    sem_destroy(&refresh->room);
    return rc;
}

static int report_change(struct refresh *refresh, const struct node *node, struct error *err)
{
    struct node_copy named;

    int current = is_current(refresh, node, &named, err);
    if (current < 0 ||
        (!current && !node->stale &&
         namespace_set_stale(refresh->client->names, node->ino, refresh->began_ns, err) < 0))
        return err->code;
    if (!current || named.node.stale || S_ISDIR(node->entry.mode))
        refresh->request->outdated(refresh->request->arg, node->ino);
    return 0;
}

int client_refresh(struct client *client, const struct refresh_request *request, struct error *err)
{
    struct refresh refresh = {client, request, .began_ns = clock_now_ns(),
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    struct error fault;

    if (namespace_get(client->names, request->ino, &refresh.top, err) < 0)
        return err->code;
    for (uint32_t i = 0; i < client->branch_count && S_ISDIR(refresh.top.node.entry.mode); i++)
        if (!client_source(client, &refresh.top.node) || i == refresh.top.node.source)
            catalog_distrust_upstream(client->catalog, i);

    int rc = ask_all(&refresh, list_again, &fault);
    if (rc == 0)
        rc = ask_all(&refresh, look_up_again, &fault);

    if (visit_all(&refresh, report_change, err) < 0) /* after a failure too, for what was learnt */
        return err->code;
    *err = rc < 0 ? fault : refresh.error;
    return err->code;
}
