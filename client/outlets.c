#include "client/outlets.h"

#include <stdlib.h>
#include <string.h>

#include "client/internal.h"
#include "ufs/await.h"

struct outlet {
    const struct source *source;
    struct ufs *ufs;
    SLIST_ENTRY(outlet) link;
};

static int check_same_directory(struct ufs *ufs, const struct source *source, const char *version,
                                struct error *err)
{
    struct writer entries;
    struct entry top;

    int rc = ufs_await_query(ufs, ufs_query, QUERY_STAT, source->prefix, &entries, err);
    struct reader answer = reader_over(entries.data, entries.size);
    if (rc == 0 && !(entry_get(&answer, &top) && branches_are_one_directory(top.version, version)))
        rc = error_set(err, -EINVAL, "/%s on this host is not the workers' directory",
                       source->prefix);
    writer_free(&entries);
    return rc;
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
