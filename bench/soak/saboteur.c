#include "bench/soak/saboteur.h"

#include "base/clock.h"
#include "base/thread.h"
#include "bench/interrupt.h"

#define POLL_MS 10
#define RETRY_MS 100

static bool is_to_stop(const struct bulletin *bulletin)
{
    return bulletin->is_calm || bulletin->has_trouble || interrupt_pending();
}

/* False if it is cut short. */
static bool sit_out(const struct bulletin *bulletin, int64_t span_ms)
{
    int64_t end_ms = clock_now_ms() + span_ms;

    while (!is_to_stop(bulletin) && clock_now_ms() < end_ms)
        clock_sleep_ms(POLL_MS);
    return !is_to_stop(bulletin);
}

static int break_origin(struct troupe *troupe, const struct fault *fault, struct error *err)
{
    static const enum origin_fault faults[FAULT_KINDS] = {[FAULT_REFUSE] = ORIGIN_REFUSES,
                                                          [FAULT_503] = ORIGIN_UNAVAILABLE,
                                                          [FAULT_CUT] = ORIGIN_CUTS,
                                                          [FAULT_STALL] = ORIGIN_STALLS};

    if (origin_break(troupe->origin, faults[fault->kind], err) < 0)
        return err->code;
    sit_out(troupe->bulletin, fault->span_ms);
    return origin_break(troupe->origin, ORIGIN_WELL, err);
}

static int await_end(const struct actor *actor, struct error *err)
{
    for (; !actor_has_ended(actor); clock_sleep_ms(POLL_MS))
        if (interrupt_check(err) < 0)
            return err->code;
    return 0;
}

/* On an older kernel the question itself may fail with the process that it was put to. */
static int await_heir(const struct troupe *troupe, struct actor *actor, struct error *err)
{
    uint64_t due = actor->generation + 1;

    if (await_end(actor, err) < 0)
        return err->code;
    for (; actor_find_process(actor, err) < 0; clock_sleep_ms(RETRY_MS))
        if (err->code != -ECONNABORTED || is_to_stop(troupe->bulletin))
            return err->code;
    if (actor->generation != due)
        return error_set(err, -ECHILD, "an heir has ended by itself; --keep-logs would show why");
    return 0;
}

static int kill_actor(const struct troupe *troupe, struct actor *actor, int64_t span_ms,
                      struct error *err)
{
    if (actor_signal(actor, SIGKILL, err) < 0)
        return err->code;
    if (!actor->role->is_worker)
        return await_heir(troupe, actor, err);
    sit_out(troupe->bulletin, span_ms);
    return interrupt_check(err)
               ?: own_worker_start_again(&actor->child, &actor->args, err)
                      ?: actor_find_process(actor, err);
}

static int restart_actor(const struct troupe *troupe, struct actor *actor, struct error *err)
{
    if (own_mount_command(&actor->child, "restart", &troupe->key_flag, err) < 0)
        return err->code;
    return actor->role->is_worker ? 0 : await_heir(troupe, actor, err);
}

static int freeze_actor(const struct troupe *troupe, const struct actor *actor, int64_t span_ms,
                        struct error *err)
{
    if (actor_signal(actor, SIGSTOP, err) < 0)
        return err->code;
    sit_out(troupe->bulletin, span_ms);
    return actor_signal(actor, SIGCONT, err);
}

/* If the run ends first, the supervisor is spared the wait. */
static int hang_actor(const struct troupe *troupe, struct actor *actor, struct error *err)
{
    if (actor_signal(actor, SIGSTOP, err) < 0)
        return err->code;
    while (!actor_has_ended(actor) && sit_out(troupe->bulletin, POLL_MS))
        continue;
    (void)actor_signal(actor, SIGKILL, err);
    return await_heir(troupe, actor, err);
}

/* One that has not recovered stays held. */
static int hit_actor(struct troupe *troupe, const struct fault *fault, struct error *err)
{
    struct actor *actor = troupe_hold(troupe, fault->role);
    int rc;

    if (actor_has_ended(actor))
        rc = error_set(err, -ECHILD, "its process had ended by itself");
    else if (fault->kind == FAULT_KILL)
        rc = kill_actor(troupe, actor, fault->span_ms, err);
    else if (fault->kind == FAULT_RESTART)
        rc = restart_actor(troupe, actor, err);
    else if (fault->kind == FAULT_FREEZE)
        rc = freeze_actor(troupe, actor, fault->span_ms, err);
    else
        rc = hang_actor(troupe, actor, err);
    if (rc == 0)
        troupe_release(troupe, actor);
    return rc;
}

static void inject(struct troupe *troupe, const struct fault *fault)
{
    struct bulletin *bulletin = troupe->bulletin;
    struct incident *incident = bulletin_begin_fault(bulletin, fault);
    struct error err;

    if ((fault->role ? hit_actor : break_origin)(troupe, fault, &err) == 0) {
        incident->ended_ms = clock_now_ms();
    } else if (!interrupt_pending()) {
        error_wrap(&err, "no recovery from the %s of %s at %.1f s, under %s",
                   fault_names[fault->kind], fault_target(fault),
                   bulletin_seconds(bulletin, incident->began_ms),
                   bulletin_circumstances(bulletin, NULL, incident->began_ms).text);
        bulletin_report_trouble(bulletin, &err);
    }
}

static void *sabotage(void *arg)
{
    struct saboteur *saboteur = arg;
    struct troupe *troupe = saboteur->troupe;
    struct fault fault;

    while (troupe->bulletin->began_ms == 0 && sit_out(troupe->bulletin, POLL_MS))
        continue;
    for (uint64_t number = 0;
         schedule_fault(&troupe->terms->schedule, saboteur->track, number, &fault); number++) {
        if (!sit_out(troupe->bulletin, fault.pause_ms))
            break;
        saboteur->is_busy = true;
        inject(troupe, &fault);
        saboteur->is_busy = false;
    }
    while (!interrupt_pending())
        clock_sleep_ms(RETRY_MS);
    return NULL;
}

int saboteur_start(struct saboteur *saboteur, struct error *err)
{
    return thread_start(&saboteur->thread, "saboteur", sabotage, saboteur, err);
}
