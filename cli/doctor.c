/*
 * warmfs doctor. It goes in turns, each of which needs the last: the sources and workers that were
 * named; this machine and the sources; the workers; and the counters again. It makes no file.
 */
#include <stdlib.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/doctor_machine.h"
#include "cli/doctor_rdma.h"
#include "cli/doctor_source.h"
#include "cli/doctor_worker.h"
#include "cli/state.h"
#include "transport/rdma_host.h"

#define BUFFER_BYTES_MAX (32 * MIB) /* RDMA pins them all, and the transfers need no more */
#define TIMEOUT_MS_MIN 100
#define TIMEOUT_MS_MAX 3600000
#define MEMBERS_CURE "see to --workers, and to the name server or etcd"

struct doctor {
    struct settings settings;
    bool json;
    struct findings findings;
    struct examiner examiner;

    struct sources sources;
    struct source_checkup *source_checkups;
    struct exam machine;
    struct rdma_checkup rdma;

    struct exam roll_call;
    struct visit *visits;
    size_t visit_count;
    struct keyring *keys;
    struct rounds rounds;
};

static const struct option_spec options[] = {
    {"json", OPTION_SWITCH, offsetof(struct doctor, json), NULL, NULL, "print a JSON object"},
    {"timeout", OPTION_DURATION, offsetof(struct doctor, examiner.timeout_ms), "DURATION", "20s",
     "the longest wait for this machine, a source or a worker"},
    {0},
};

static void on_members(void *owner, const struct member *list, size_t count)
{
    struct doctor *doctor = owner;

    free(doctor->visits);
    doctor->visits = calloc(count + 1, sizeof *doctor->visits);
    doctor->visit_count = doctor->visits ? count : 0;
    for (size_t i = 0; i < doctor->visit_count; i++)
        doctor->visits[i].member = list[i];
}

/* With no address to advertise, it only reads etcd. */
static void call_roll(struct exam *exam)
{
    struct doctor *doctor = CONTAINER_OF(exam, struct doctor, roll_call);
    char folder[PATH_MAX];
    const struct members_config config = {.settings = &doctor->settings.members,
                                          .working_dir = getcwd(folder, sizeof folder) ?: "/",
                                          .changed = on_members,
                                          .owner = doctor};
    struct check check = exam_begin(exam, "members");
    struct members *members = NULL;
    struct error err;

    int rc = members_start(&config, &members, &err);
    if (rc == 0)
        rc = members_trouble(members, &err);
    members_stop(members);
    if (rc < 0)
        check_fail(check, MEMBERS_CURE, "%s", err.text);
    else if (doctor->visit_count == 0)
        check_fail(check, "start a worker with the same --workers", "no worker is listed");
    else
        check_pass(check, "%zu listed", doctor->visit_count);
}

static size_t count_workers(const struct doctor *doctor)
{
    return doctor->roll_call.state == EXAM_DONE ? doctor->visit_count : 0;
}

static void examine_machine(struct exam *exam)
{
    struct doctor *doctor = CONTAINER_OF(exam, struct doctor, machine);

    doctor_check_fuse(&doctor->settings, &exam->findings);
    exam_begin(exam, "huge-pages");
    doctor_check_huge_pages(&exam->findings);
}

static int prepare_rounds(struct doctor *doctor, struct error *err)
{
    const struct settings *settings = &doctor->settings;
    struct rounds *rounds = &doctor->rounds;

    if (!settings->no_auth && state_find_keys(settings->key_file, &doctor->keys, err) < 0) {
        check_fail(((struct check){&doctor->findings, "key"}),
                   "give the --key-file that the workers have, or --no-auth", "%s", err->text);
        return 0;
    }
    *rounds = (struct rounds){settings, &doctor->sources, doctor->keys,
                              .has_rdma = rdma_checkup_found_a_port(&doctor->rdma)};
    if (pool_create(MIN(settings->buffer_bytes, BUFFER_BYTES_MAX), &rounds->pool, err) < 0 ||
        loop_start("warmfs-channel", &rounds->loop, err) < 0)
        return err->code;
    for (size_t i = 0; i < doctor->visit_count; i++)
        visit_begin(&doctor->visits[i], rounds, &doctor->examiner);
    return 0;
}

static int examine(struct doctor *doctor, struct error *err)
{
    const struct settings *settings = &doctor->settings;
    struct examiner *examiner = &doctor->examiner;

    doctor->source_checkups = calloc(doctor->sources.count + 1, sizeof *doctor->source_checkups);
    if (!doctor->source_checkups)
        return error_no_memory(err);
    doctor->roll_call = (struct exam){call_roll, NULL, MEMBERS_CURE, GRADE_FAIL, "members"};
    if (settings->members.workers)
        examiner_add(examiner, &doctor->roll_call);
    examiner_run(examiner);

    doctor->machine = (struct exam){examine_machine, NULL, "see dmesg", GRADE_FAIL, "fuse"};
    examiner_add(examiner, &doctor->machine);
    doctor->rdma = (struct rdma_checkup){settings, count_workers(doctor)};
    rdma_checkup_begin(&doctor->rdma, examiner);
    for (size_t i = 0; i < doctor->sources.count; i++)
        source_checkup_begin(&doctor->source_checkups[i], &doctor->sources.items[i], settings,
                             examiner);
    examiner_run(examiner);

    if (count_workers(doctor) > 0) {
        if (prepare_rounds(doctor, err) < 0)
            return err->code;
        examiner_run(examiner);
        visits_compare(doctor->visits, doctor->visit_count, &doctor->findings);
    }
    rdma_checkup_end(&doctor->rdma, examiner);
    examiner_run(examiner);
    return 0;
}

static int check_usage(const struct doctor *doctor, const struct strings *operands,
                       struct error *err)
{
    struct settings settings = doctor->settings;

    if (operands->count > (settings.sources_file ? 0U : 1U))
        return error_set(err, -EINVAL, "give one SOURCE or --sources at most, and no mount point");
    if (doctor->examiner.timeout_ms < TIMEOUT_MS_MIN ||
        doctor->examiner.timeout_ms > TIMEOUT_MS_MAX)
        return error_set(err, -EINVAL, "--timeout is from 100ms to 1h");
    /* Without workers, --transport still says what this machine must be fit for. */
    settings.transport = TRANSPORT_AUTO;
    return settings_check(&settings, true, err);
}

/* It takes the processors that a mount would, so that their NUMA node can be judged. */
static int prepare(struct doctor *doctor, const struct strings *operands, struct error *err)
{
    const struct settings *settings = &doctor->settings;
    const struct strings *flags = &settings->source_flags;

    daemon_prepare();
    if (check_usage(doctor, operands, err) < 0 || log_set_levels(settings->log_levels, err) < 0)
        return err->code;
    if (operands->count > 0 &&
        sources_add(&doctor->sources, NULL, operands->items[0], flags, err) < 0)
        return err->code;
    if (settings->sources_file &&
        sources_read_file(&doctor->sources, settings->sources_file, flags, err) < 0)
        return err->code;
    return rdma_host_prepare(&settings->rdma, settings->transport, settings->listen, true, err);
}

static int report(struct doctor *doctor, const struct strings *operands)
{
    struct error err;

    if (prepare(doctor, operands, &err) < 0)
        return settings_is_mistake(err.code) ? misused("%s", err.text) : fail(&err);
    if (examine(doctor, &err) < 0 ||
        findings_print(&doctor->findings, doctor->json, stdout, &err) < 0)
        return fail(&err);
    return doctor->findings.counts[GRADE_FAIL] > 0 ? EXIT_FAILED : EXIT_DONE;
}

static void free_doctor(struct doctor *doctor)
{
    loop_stop(doctor->rounds.loop);
    pool_destroy(doctor->rounds.pool);
    keyring_free(doctor->keys);
    free(doctor->visits);
    rdma_checkup_free(&doctor->rdma);
    free(doctor->source_checkups);
    sources_free(&doctor->sources);
    findings_free(&doctor->findings);
    settings_free(&doctor->settings);
}

static int run(const struct command *command, char *const *args)
{
    struct doctor doctor = {.findings = FINDINGS_INIT, .examiner.findings = &doctor.findings};
    struct option_group groups[SETTINGS_GROUPS_MAX + 1] = {{"Doctor", options, &doctor}};
    struct strings operands = {0};

    options_preset(&groups[0]);
    settings_for_mount(&doctor.settings, groups + 1);
    doctor.settings.log_levels = "error"; /* the findings say it all */
    int status = command_parse(command, groups, args, &operands);
    if (status == COMMAND_CONTINUE)
        status = report(&doctor, &operands);
    if (doctor.examiner.has_abandoned)
        _exit(finish_output(status));
    strings_free(&operands);
    free_doctor(&doctor);
    return status;
}

const struct command doctor_command = {
    .name = "doctor",
    .purpose = "check this machine, a source and the workers",
    .usage = "  warmfs doctor [--workers LIST] [--json] [SOURCE]\n",
    .summary = "Checks this machine, its RDMA, the source and each worker, and gives the cure for "
               "what is\n"
               "wrong. It changes nothing. Give it the flags of the mount that you have in mind; "
               "those that\n"
               "no check needs are passed over.",
    .examples =
        "  warmfs doctor\n"
        "  warmfs doctor s3://datasets/imagenet --workers 'gpu[01-16]' --key-file cluster.key\n",
    .run = run,
    .also_reads = "mount",
};
