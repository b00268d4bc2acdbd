/* The inquiries about what has happened: "errors" and "trace". */
#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/trace.h"
#include "fs/control.h"
#include "fs/inquiry.h"

struct gathering {
    const struct asker *asker;
    json_t *items;
    int64_t last_ns; /* of events */
    bool failed;     /* out of memory */
};

static bool is_at_or_under(const char *folder, const char *path)
{
    return *path == '/' && path_below(folder + 1, path + 1);
}

/* A path also fails when a directory on the way to it cannot be looked up. */
static bool concerns(const struct failure *failure, const char *path)
{
    if (failure->ino == 0)
        return false;
    return is_at_or_under(path, failure->path) ||
           (strcmp(failure->op, "lookup") == 0 && is_at_or_under(failure->path, path));
}

static void add_failure(void *arg, const struct failure *failure)
{
    struct gathering *gathering = arg;
    const struct asker *asker = gathering->asker;

    if (asker->path && !concerns(failure, asker->path))
        return;
    if (!asker->is_trusted && (failure->ino == 0 || !asker->may_see(asker, failure)))
        return;
    bool tells_cause = asker->is_trusted || !failure->names_others;
    json_t *item = json_pack("{s:s, s:o, s:i, s:o, s:i, s:o, s:I, s:I, s:I}",                   //
                             "op", failure->op, "path", control_text(failure->path),            //
                             "pid", failure->pid, "process", control_text(failure->process),    //
                             "errno", -failure->code,                                           //
                             "cause", tells_cause ? control_text(failure->cause) : json_null(), //
                             "count", (json_int_t)failure->count,                               //
                             "first_ns", (json_int_t)failure->first_ns,                         //
                             "last_ns", (json_int_t)failure->last_ns);
    gathering->failed |= json_array_append_new(gathering->items, item) < 0;
}

int inquiry_errors(const json_t *question, const struct asker *asker, json_t **answer,
                   struct error *err)
{
    struct gathering gathering = {asker, json_array()};
    int64_t dropped = failures_visit(add_failure, &gathering);

    if (gathering.failed) {
        json_decref(gathering.items);
        return error_no_memory(err);
    }
    *answer = json_pack("{s:o, s:I}", "errors", gathering.items, "dropped", (json_int_t)dropped);
    return 0;
}

static void add_event(void *arg, const struct trace_event *event)
{
    struct gathering *gathering = arg;

    gathering->last_ns = event->ended_ns;
    if (gathering->asker->path && !is_at_or_under(gathering->asker->path, event->path))
        return;
    json_t *item =
        json_pack("[I, o, o, i, o, I, I, I, I, i, o, o]", (json_int_t)event->ended_ns,
                  control_text(event->op), control_text(event->path), event->pid,
                  control_text(event->process), (json_int_t)event->offset, (json_int_t)event->size,
                  (json_int_t)event->file_size, (json_int_t)event->duration_ns, -event->code,
                  control_text(event->server), control_text(event->tier));
    gathering->failed |= json_array_append_new(gathering->items, item) < 0;
}

bool inquiry_get_event(json_t *item, struct trace_event *event)
{
    json_int_t ended_ns, offset, size, file_size, duration_ns;

    if (json_unpack(item, "[I, s, s, i, s, I, I, I, I, i, s, s]", &ended_ns, &event->op,
                    &event->path, &event->pid, &event->process, &offset, &size, &file_size,
                    &duration_ns, &event->code, &event->server, &event->tier) < 0 ||
        ended_ns < 0 || duration_ns < 0 || event->code < 0)
        return false;
    event->ended_ns = ended_ns;
    event->offset = (uint64_t)offset;
    event->size = (uint64_t)size;
    event->file_size = (uint64_t)file_size;
    event->duration_ns = duration_ns;
    event->code = -event->code;
    return true;
}

int inquiry_trace(const json_t *question, const struct asker *asker, json_t **answer,
                  struct error *err)
{
    uint64_t listener = control_count(question, "listener");
    int64_t now_ns = clock_date_ns();
    struct trace_progress progress = {0};

    if (json_is_true(json_object_get(question, "leave"))) {
        trace_leave(listener);
        *answer = json_object();
        return 0;
    }
    struct gathering gathering = {asker, json_array()};
    int rc = trace_read(listener, add_event, &gathering, &progress, err);
    if (rc == -ESRCH)
        rc = trace_join(&listener, err);
    if (rc == 0 && gathering.failed)
        rc = error_no_memory(err);
    if (rc == 0)
        *answer = json_pack("{s:I, s:I, s:O, s:I, s:b, s:I}", "listener", (json_int_t)listener, //
                            "time_ns", (json_int_t)now_ns, "events", gathering.items,           //
                            "lost", (json_int_t)progress.lost, "more", progress.has_more,       //
                            "last_ns", (json_int_t)gathering.last_ns);
    json_decref(gathering.items);
    return rc;
}
