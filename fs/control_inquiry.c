/* CONTROL_INQUIRE: finds out who asks, about what, and which failures they may see. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/tree_path.h"
#include "fs/control_answers.h"
#include "fs/inquiry.h"
#include "fs/internal.h"
#include "fs/rights.h"

struct inquiry_errand {
    struct task task;
    fuse_req_t request;
    fuse_ino_t ino;
    json_t *question;
    struct asker asker;
    struct rights rights;

    char anchor[TREE_PATH_BYTES]; /* what the asker has opened, and so has reached */
    char below[PATH_MAX];
    char path[TREE_PATH_BYTES + PATH_MAX];
};

/* A node keeps its attributes when it is replaced, so what has its name now must agree. */
static bool permits(const struct inquiry_errand *errand, const struct node *node, int access)
{
    const struct fs *fs = fs_of(errand->request);
    struct stat attributes = fs_attributes(fs, node);
    struct node_copy current;
    struct error ignored; /* then the answer is no */

    if (!rights_permit(&errand->rights, &attributes, access))
        return false;
    if (node->ino == NAMESPACE_ROOT)
        return true;
    int rc = namespace_find(client_names(fs->client), node->parent, node->entry.name, &current,
                            &ignored);
    if (rc <= 0)
        return rc == 0;
    attributes = fs_attributes(fs, &current.node);
    return rights_permit(&errand->rights, &attributes, access);
}

/* What it takes of a directory to learn of `child`. A name that the asker gave needs no listing. */
static int access_to_reach(const struct inquiry_errand *errand, const char *child)
{
    return path_below(child + 1, errand->path + 1) ? X_OK : R_OK | X_OK;
}

/* Climbs from the failure's node to the anchor. One that has moved since is not to be seen: its
 * old path may tell of a directory that is closed. */
static bool may_see(const struct asker *asker, const struct failure *failure)
{
    const struct inquiry_errand *errand = CONTAINER_OF(asker, struct inquiry_errand, asker);
    const struct client *client = fs_of(errand->request)->client;
    char path[TREE_PATH_BYTES];
    struct node_copy at;
    struct error ignored; /* then the answer is no */

    if (namespace_get(client_names(client), failure->ino, &at, &ignored) < 0)
        return false;
    tree_path(client, &at.node, "", path);
    const char *child = *failure->path == '/' ? path_below(path + 1, failure->path + 1) : NULL;
    if (!child || strchr(child, '/'))
        return false;

    int access = *child ? access_to_reach(errand, failure->path) : R_OK;
    while (permits(errand, &at.node, access)) {
        if (strcmp(path, errand->anchor) == 0)
            return true;
        access = access_to_reach(errand, path);
        if (at.node.ino == NAMESPACE_ROOT ||
            namespace_get(client_names(client), at.node.parent, &at, &ignored) < 0)
            break;
        tree_path(client, &at.node, "", path);
    }
    return false;
}

static int find_subject(struct inquiry_errand *errand, struct error *err)
{
    const struct client *client = fs_of(errand->request)->client;
    struct node_copy anchor;

    if (namespace_get(client_names(client), errand->ino, &anchor, err) < 0)
        return err->code;
    tree_path(client, &anchor.node, "", errand->anchor);
    (void)snprintf(errand->path, sizeof errand->path, "%s%s%s", errand->anchor,
                   errand->anchor[1] && *errand->below ? "/" : "", errand->below);
    errand->asker.path = errand->path[1] ? errand->path : NULL;
    return 0;
}

static void serve(struct task *task)
{
    struct inquiry_errand *errand = CONTAINER_OF(task, struct inquiry_errand, task);
    json_t *answer = NULL;
    struct error err;

    if (!errand->asker.is_trusted)
        errand->rights = rights_of(errand->request);
    if (find_subject(errand, &err) < 0 ||
        inquiry_answer(errand->question, &errand->asker, &answer, &err) < 0)
        control_reply_error(errand->request, &err);
    else
        control_reply_at_length(errand->request, answer);
    rights_free(&errand->rights);
    json_decref(errand->question);
    free(errand);
}

void control_answer_inquiry(fuse_req_t request, fuse_ino_t ino, bool is_trusted,
                            struct reader *asked)
{
    const char *text = get_string(asked, INQUIRY_QUESTION_BYTES_MAX);
    const char *below = get_string(asked, PATH_MAX - 1);
    struct inquiry_errand *errand = malloc(sizeof *errand);

    if (!errand) {
        respond_no_memory(request);
        return;
    }
    *errand = (struct inquiry_errand){
        {serve},
        request,
        ino,
        json_loads(text, 0, NULL),
        {is_trusted, .may_see = may_see, .succession = fs_of(request)->config.succession}};
    memcpy(errand->below, below, strlen(below) + 1);
    crew_post(fs_of(request)->inquirers, &errand->task);
}
