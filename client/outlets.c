#include "client/outlets.h"

#include <stdlib.h>
#include <string.h>

#include "client/internal.h"

struct outlet {
    const struct source *source;
    struct ufs *ufs;
    SLIST_ENTRY(outlet) link;
};

struct waited_query {
    struct query query;
    struct latch answered;
};

static void on_answer(struct query *query)
{
    latch_open(&CONTAINER_OF(query, struct waited_query, query)->answered);
}

static int check_same_directory(struct ufs *ufs, const struct source *source, const char *version,
                                struct error *err)
{
    struct waited_query top = {{QUERY_STAT, source->store, source->prefix, "", 1, on_answer},
                               LATCH_INIT};
    struct entry entry;

    ufs_query(ufs, &top.query);
    latch_wait(&top.answered);
    struct reader answer = reader_over(top.query.entries.data, top.query.entries.size);
    *err = top.query.error;
    if (err->code == 0 &&
        !(entry_get(&answer, &entry) && branches_are_one_directory(entry.version, version)))
        error_set(err, -EINVAL, "/%s on this host is not the workers' directory", source->prefix);
    query_clear(&top.query);
    return err->code;
}

/* With no `view`, it is opened later. */
static int open_outlet(struct outlets *outlets, const struct source *source,
                       const struct workers_view *view, struct ufs **out, struct error *err)
{
    struct outlet *outlet;

    SLIST_FOREACH(outlet, &outlets->opened, link) {
        if (source_opens_alike(outlet->source, source)) {
            *out = outlet->ufs;
            return view ? ufs_reload(outlet->ufs, err) : 0;
        }
    }
    if ((!outlets->engine &&
         ufs_engine_start(&(struct ufs_limits){0}, &outlets->engine, err) < 0) ||
        (view ? ufs_open : ufs_open_later)(outlets->engine, source, out, err) < 0)
        return err->code;

    int rc =
        view && view->top_version ? check_same_directory(*out, source, view->top_version, err) : 0;
    outlet = rc == 0 ? malloc(sizeof *outlet) : NULL;
    if (!outlet) {
        ufs_close(*out);
        return rc < 0 ? rc : error_no_memory(err);
    }
    *outlet = (struct outlet){source, *out};
    SLIST_INSERT_HEAD(&outlets->opened, outlet, link);
    return 0;
}

int outlets_open(struct outlets *outlets, const struct source *source,
                 const struct workers_view *view, struct ufs **out, struct error *err)
{
    int rc = strcmp(source->store, view->store) == 0
                 ? open_outlet(outlets, source, view, out, err)
                 : error_set(err, -EINVAL, "the workers use %s; give the mount that --endpoint",
                             view->store);

    return rc < 0 ? error_wrap(err, "with --rw, the mount itself must reach the store") : 0;
}

int outlets_open_later(struct outlets *outlets, const struct source *source, struct ufs **out,
                       struct error *err)
{
    return open_outlet(outlets, source, NULL, out, err);
}

void outlets_close(struct outlets *outlets)
{
    if (!outlets->engine)
        return;
    ufs_engine_stop(outlets->engine);
    for (struct outlet *outlet; (outlet = SLIST_FIRST(&outlets->opened)); free(outlet)) {
        SLIST_REMOVE_HEAD(&outlets->opened, link);
        ufs_close(outlet->ufs);
    }
    ufs_engine_free(outlets->engine);
}
