#include "bench/soak/stage.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file_ref.h"
#include "base/thread.h"
#include "bench/interrupt.h"
#include "bench/soak/saboteur.h"
#include "fs/mount_point.h"

#define POLL_MS 10
#define HEALING_MS 10000 /* at the end, for the faults that are in force */
#define ORPHANS_MS 10000

static void on_signal(int number)
{
    interrupt_request();
}

/*
 * A killed load cannot end until its files are closed, and one may be on a mount that the stage has
 * frozen. So PR_SET_PDEATHSIG, a pipe or a pidfd would tell too late, or never.
 */
static void *await_death_of_load(void *arg)
{
    struct bulletin *bulletin = arg;

    if (pthread_mutex_lock(&bulletin->life) == EOWNERDEAD)
        pthread_mutex_unlock(&bulletin->life);
    interrupt_request();
    return NULL;
}

/*
 * Ctrl-C is for the load, which then stops the stage. A name of its own spares the stage from
 * `killall -9 fsbench`.
 */
static int set_apart(struct bulletin *bulletin, struct error *err)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    pthread_t mourner;

    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        (void)sigaction(numbers[i], &action, NULL);
    (void)setpgid(0, 0);
    (void)prctl(PR_SET_NAME, "soak-stage");
    (void)prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (thread_start(&mourner, "mourner", await_death_of_load, bulletin, err) < 0)
        return err->code;
    pthread_detach(mourner);
    return 0;
}

static int check_recoveries(const struct troupe *troupe, struct error *err)
{
    const struct bulletin *bulletin = troupe->bulletin;

    for (const struct fault_log *log = bulletin->logs; log < bulletin->logs + TRACKS; log++) {
        uint64_t count = log->count;
        const struct incident *last = &log->ring[(count - 1) % BULLETIN_FAULTS_KEPT];

        if (count > 0 && last->ended_ms == FOREVER_MS &&
            clock_now_ms() - last->began_ms > last->fault.span_ms + troupe->terms->hang_ms)
            return error_set(err, -ETIMEDOUT,
                             "no recovery from the %s of %s at %.1f s within --hang-limit",
                             fault_names[last->fault.kind], fault_target(&last->fault),
                             bulletin_seconds(bulletin, last->began_ms));
    }
    return 0;
}

static int look_round(struct troupe *troupe, pid_t load, struct error *err)
{
    struct bulletin *bulletin = troupe->bulletin;
    int64_t at_ms = clock_now_ms() - bulletin->began_ms;
    uint64_t values[GAUGES];

    if (gauges_read(load, values))
        history_add(&bulletin->load, at_ms, values);
    if (gauges_read(getpid(), values))
        history_add(&bulletin->stage, at_ms, values);
    return troupe_sample(troupe, at_ms, err) ?: check_recoveries(troupe, err);
}

static void keep_watch(struct troupe *troupe, pid_t load)
{
    struct bulletin *bulletin = troupe->bulletin;
    struct error err;

    for (; !interrupt_pending(); clock_sleep_ms(HISTORY_POINT_MS)) {
        if (bulletin->is_aborted)
            troupe_kill_mounts(troupe);
        else if (bulletin->began_ms > 0 && !bulletin->is_calm && look_round(troupe, load, &err) < 0)
            bulletin_report_trouble(bulletin, &err);
    }
    error_set(&err, -EINTR, "the process that runs the origin and the faults was told to stop");
    if (!bulletin->is_dismissed)
        bulletin_report_trouble(bulletin, &err);
}

/* One that is still asking a mount for its heir is freed by that mount's end. */
static void dismiss(struct troupe *troupe, struct saboteur *saboteurs, size_t count)
{
    int64_t end_ms = clock_now_ms() + HEALING_MS;

    interrupt_request();
    for (struct saboteur *saboteur = saboteurs; saboteur < saboteurs + count; saboteur++) {
        while (saboteur->is_busy && clock_now_ms() < end_ms)
            clock_sleep_ms(POLL_MS);
        if (saboteur->is_busy)
            troupe_kill_mounts(troupe);
        pthread_join(saboteur->thread, NULL);
    }
}

static void remove_folders(struct bulletin *bulletin)
{
    char point[PATH_MAX];
    struct error ignored;

    while (*bulletin->folder && mount_point_find_below(bulletin->folder, point) &&
           mount_point_unmount(point, true, &ignored) == 0)
        continue;
    if (*bulletin->folder)
        remove_tree(bulletin->folder);
    if (*bulletin->memory_folder)
        remove_tree(bulletin->memory_folder);
    *bulletin->folder = *bulletin->memory_folder = '\0';
}

/* A load that has been killed publishes its open file as its last thread ends. */
static void remove_scratch(const struct bulletin *bulletin, pid_t load)
{
    int64_t end_ms = clock_now_ms() + ORPHANS_MS;

    while (!bulletin->is_dismissed && getppid() == load && clock_now_ms() < end_ms)
        clock_sleep_ms(POLL_MS);
    remove_tree(bulletin->scratch);
    if (access(bulletin->scratch, F_OK) == 0 || errno != ENOENT)
        say("the folder %s may be left in the source; remove it", path_name(bulletin->scratch));
}

/* Such as a serving process whose supervisor has been killed. */
static void await_orphans(void)
{
    int64_t end_ms = clock_now_ms() + ORPHANS_MS;

    while (waitpid(-1, NULL, WNOHANG) >= 0 && clock_now_ms() < end_ms)
        clock_sleep_ms(POLL_MS);
}

static void perform(const struct terms *terms, struct bulletin *bulletin, pid_t load)
{
    struct troupe troupe = {terms, bulletin};
    struct saboteur saboteurs[TRACKS];
    size_t started = 0;
    struct error err;

    int rc = set_apart(bulletin, &err) ?: troupe_start(&troupe, &err);
    while (rc == 0 && started < TRACKS) {
        saboteurs[started] = (struct saboteur){&troupe, started};
        rc = saboteur_start(&saboteurs[started], &err);
        started += rc == 0;
    }
    if (rc == 0) {
        bulletin->is_ready = true;
        keep_watch(&troupe, load);
    } else {
        bulletin_report_trouble(bulletin, &err);
    }
    dismiss(&troupe, saboteurs, started);
    if (bulletin->has_scratch)
        remove_scratch(bulletin, load);
    troupe_stop(&troupe);
    await_orphans();
    remove_folders(bulletin);
}

static int make_folders(struct bulletin *bulletin, const struct terms *terms, struct error *err)
{
    char real[PATH_MAX];

    if (own_folder_make(NULL, bulletin->folder, err) < 0)
        return err->code;
    if (realpath(bulletin->folder, real) && strlen(real) < sizeof bulletin->folder)
        memcpy(bulletin->folder, real, strlen(real) + 1); /* as the table of mounts has it */
    return terms->is_guest ? 0 : own_folder_make("/dev/shm", bulletin->memory_folder, err);
}

int stage_start(struct stage *stage, const struct terms *terms, struct error *err)
{
    void *shared = mmap(NULL, sizeof *stage->bulletin, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t load = getpid();

    if (shared == MAP_FAILED)
        return error_no_memory(err);
    stage->bulletin = shared;
    mutex_hold_for_life(&stage->bulletin->life);
    if (make_folders(stage->bulletin, terms, err) < 0)
        return err->code;
    pid_t child = fork();
    if (child < 0)
        return error_sys(err, -errno, "cannot start a process");
    if (child == 0) {
        perform(terms, stage->bulletin, load);
        _exit(0);
    }
    stage->pid = child;
    for (; !stage->bulletin->is_ready; clock_sleep_ms(POLL_MS))
        if (interrupt_check(err) < 0 || stage_check(stage, err) < 0)
            return err->code;
    return 0;
}

int stage_check(struct stage *stage, struct error *err)
{
    if (stage->pid > 0 && waitpid(stage->pid, NULL, WNOHANG) != 0) {
        stage->pid = 0;
        error_set(err, -ECHILD, "the process that runs the origin and the faults has been killed");
        bulletin_report_trouble(stage->bulletin, err);
    }
    if (!stage->bulletin->has_trouble)
        return 0;
    *err = stage->bulletin->trouble;
    return err->code;
}

/* If it has been killed, its children have had SIGTERM, and only their folders are left. */
void stage_stop(struct stage *stage)
{
    if (stage->pid > 0) {
        stage->bulletin->is_dismissed = true;
        kill(stage->pid, SIGTERM);
        (void)waitpid(stage->pid, NULL, 0);
    }
    stage->pid = 0;
    if (stage->bulletin)
        remove_folders(stage->bulletin);
}

void stage_free(struct stage *stage)
{
    if (!stage->bulletin)
        return;
    pthread_mutex_unlock(&stage->bulletin->life);
    munmap(stage->bulletin, sizeof *stage->bulletin);
}
