/* warmfs restart. */
#include "base/clock.h"
#include "cli/command.h"
#include "cli/remote.h"
#include "fs/control.h"

#define PATIENCE_MS 300000 /* a worker registers its arena anew */
#define POLL_MS 20

/* A connection does not outlast the restart, so each question has its own. */
static int ask(const char *target, const struct remote_settings *settings, json_t *question,
               json_t **answer, struct error *err)
{
    struct remote *remote = NULL;

    int rc = remote_open_lightly(target, settings, &remote, err);
    if (rc == 0)
        rc = remote_inquire(remote, question, answer, err);
    else
        json_decref(question);
    remote_close(remote);
    return rc;
}

static json_t *process_question(void)
{
    return json_pack("{s:s}", "ask", "process");
}

static int report(const char *target, const json_t *heir, struct error *err)
{
    const char *failure = json_string_value(json_object_get(heir, "restart_failure"));
    const char *version = json_string_value(json_object_get(heir, "version")) ?: "";

    if (failure)
        return error_set(err, -EIO, "%s is back on warmfs %s, as the new program failed: %s",
                         target, version, failure);
    say("restarted %s; it runs warmfs %s", target, version);
    return 0;
}

/* A mount that is being taken over only keeps a question waiting. A worker refuses it. */
static int await_heir(const char *target, const struct remote_settings *settings, const json_t *old,
                      struct error *err)
{
    bool is_worker = remote_names_worker(target);

    for (int64_t end_ms = clock_now_ms() + PATIENCE_MS;; clock_sleep_ms(POLL_MS)) {
        json_t *now = NULL;

        int rc = ask(target, settings, process_question(), &now, err);
        bool has_come = rc == 0 && json_is_true(json_object_get(now, "serving")) &&
                        (control_count(now, "generation") != control_count(old, "generation") ||
                         control_count(now, "pid") != control_count(old, "pid"));
        if (has_come)
            rc = report(target, now, err);
        json_decref(now);
        if (has_come || (rc < 0 && !is_worker))
            return rc;
        if (clock_now_ms() >= end_ms)
            return error_set(err, -ETIMEDOUT, "%s has not come back in %d s; see its log", target,
                             PATIENCE_MS / 1000);
    }
}

static int restart(const char *target, const struct remote_settings *settings, struct error *err)
{
    json_t *old = NULL;
    json_t *answer = NULL;

    int rc = ask(target, settings, process_question(), &old, err);
    if (rc < 0)
        return rc;
    rc = ask(
        target, settings,
        json_pack("{s:s, s:O}", "ask", "restart", "generation", json_object_get(old, "generation")),
        &answer, err);
    /* A worker may have gone before its answer has. */
    if (rc == 0 || rc == -ENOTCONN)
        rc = await_heir(target, settings, old, err);
    json_decref(answer);
    json_decref(old);
    return rc;
}

static int run(const struct command *command, char *const *args)
{
    return remote_run_for_each(command, args, restart);
}

const struct command restart_command = {
    .name = "restart",
    .purpose = "move a mount or a worker to a newly installed program",
    .usage = "  warmfs restart TARGET...\n",
    .summary =
        "Moves a mount, or the worker at HOST:PORT, to the program that is now installed where\n"
        "it was started from. Open files and the cache stay. Targets go one at a time.",
    .examples = "  warmfs restart /mnt/data\n"
                "  warmfs restart gpu01:7460 gpu02:7460 --key-file cluster.key\n",
    .run = run,
};
