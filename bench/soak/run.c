#include "bench/soak/run.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/units.h"
#include "bench/run/result_json.h"
#include "bench/soak/reading.h"
#include "bench/soak/report.h"
#include "bench/soak/stage.h"
#include "bench/soak/writing.h"
#include "bench/team.h"

#define STATUS_PERIOD_MS 60000

struct post {
    struct hand hand;
    const struct scratch *scratch; /* NULL for a reader */
};

struct soak {
    const struct terms *terms;
    struct trial *trial;
    struct stage stage;
    struct sources sources;
    struct cloud cloud;
    struct truth truth;
    struct scratch scratches[CAST_ROLES];
    struct tally tally;
    struct post *posts;
    unsigned post_count;
    uint64_t announced[TRACKS];
    int64_t status_ms;
};

static int open_sources(struct soak *soak, struct error *err)
{
    const struct terms *terms = soak->terms;
    const struct strings *flags = &terms->settings.source_flags;
    const char *file = terms->settings.sources_file ?: soak->stage.bulletin->sources_file;

    int rc = terms->source ? sources_add(&soak->sources, NULL, terms->source, flags, err)
                           : sources_read_file(&soak->sources, file, flags, err);
    return rc ?: cloud_open(&soak->cloud, &soak->sources, 1, err);
}

/* In the first source that may be written. `out->cloud` stays NULL if there is none. */
static int make_scratch(struct soak *soak, size_t role, struct scratch *out, struct error *err)
{
    struct bulletin *bulletin = soak->stage.bulletin;
    uint32_t source = 0;
    char name[64];

    while (source < soak->sources.count && !soak->sources.items[source].settings.rw)
        source++;
    if (source == soak->sources.count)
        return 0;
    *out = (struct scratch){&soak->cloud, source};
    (void)snprintf(name, sizeof name, CLOUD_SCRATCH_PREFIX "%016jx-%zu",
                   (uintmax_t)soak->trial->token, role);
    if (path_join(out->in_store, soak->sources.items[source].prefix, name) < 0)
        return error_set(err, -ENAMETOOLONG, "the source's path leaves no room for a folder");
    cloud_locate(&soak->cloud, &(struct cloud_file){out->in_store, .source = source},
                 bulletin->places[role].point, out->in_mount);
    /* The stage knows of it before it exists, since this process may be killed in mkdir(). */
    if (soak->terms->is_guest && strlen(out->in_mount) < sizeof bulletin->scratch) {
        memcpy(bulletin->scratch, out->in_mount, strlen(out->in_mount));
        bulletin->has_scratch = true;
    }
    if (mkdir(out->in_mount, 0777) == 0)
        return 0;
    bulletin->has_scratch = false;
    return error_sys(err, -errno, "cannot make %s in the source", name);
}

static void add_post(struct soak *soak, size_t role, const struct scratch *scratch)
{
    soak->posts[soak->post_count] = (struct post){{&soak->tally, soak->post_count, role}, scratch};
    soak->post_count++;
}

static int hire(struct soak *soak, struct error *err)
{
    const struct terms *terms = soak->terms;

    soak->posts = calloc(terms->role_count * (terms->threads + 1), sizeof *soak->posts);
    if (!soak->posts)
        return error_no_memory(err);
    /* A sources file is written for the user's own mounts, so its `rw` asks for nothing here. */
    bool may_write = !terms->is_guest || terms->settings.source.rw;
    for (size_t role = 0; role < terms->role_count; role++) {
        struct scratch *scratch = &soak->scratches[role];

        for (uint64_t i = 0; !terms->roles[role].is_worker && i < terms->threads; i++)
            add_post(soak, role, NULL);
        if (may_write && terms->roles[role].writes && make_scratch(soak, role, scratch, err) < 0)
            return err->code;
        if (scratch->cloud)
            add_post(soak, role, scratch);
    }
    return 0;
}

static int set_up(struct soak *soak, struct error *err)
{
    const struct terms *terms = soak->terms;

    trial_show(soak->trial, "starting", -1, "");
    int rc = stage_start(&soak->stage, terms, err);
    trial_show(soak->trial, NULL, 0, "");
    if (rc < 0 || open_sources(soak, err) < 0 ||
        cloud_find_files(&soak->cloud, soak->trial, terms->limit_bytes, CLOUD_ANY_ROOM, err) < 0 ||
        truth_learn(&soak->truth, &soak->cloud, soak->trial, err) < 0)
        return err->code;
    trial_set(soak->trial, "files", result_count(soak->cloud.file_count));
    trial_set(soak->trial, "bytes", result_count(soak->cloud.bytes));
    soak->tally = (struct tally){
        terms,       soak->stage.bulletin, NULL, tally_kernel_resends(), PTHREAD_MUTEX_INITIALIZER,
        json_array()};
    return hire(soak, err);
}

static bool work(void *arg, unsigned thread, size_t index)
{
    struct soak *soak = arg;
    struct post *post = &soak->posts[index];
    struct error err;

    if ((post->scratch ? soak_write(&post->hand, post->scratch, &err)
                       : soak_read(&post->hand, &soak->truth, &err)) < 0)
        bulletin_report_trouble(soak->stage.bulletin, &err);
    return true;
}

static void announce(struct soak *soak)
{
    const struct bulletin *bulletin = soak->stage.bulletin;
    const struct tally *tally = &soak->tally;
    int64_t now_ms = clock_now_ms();

    for (size_t track = 0; track < TRACKS; track++) {
        const struct fault_log *log = &bulletin->logs[track];

        while (soak->announced[track] < log->count) {
            const struct incident *incident =
                &log->ring[soak->announced[track]++ % BULLETIN_FAULTS_KEPT];
            const struct fault *fault = &incident->fault;
            char span[32] = "";

            if (fault->span_ms > 0)
                (void)snprintf(span, sizeof span, ", for %.1f s", (double)fault->span_ms / 1000);
            tally_say("%.1f s: %s of %s%s", bulletin_seconds(bulletin, incident->began_ms),
                      fault_names[fault->kind], fault_target(fault), span);
        }
    }
    if (now_ms - soak->status_ms >= STATUS_PERIOD_MS) {
        soak->status_ms += STATUS_PERIOD_MS;
        tally_say("%.1f s: %s checked; errors: %ju; excused: %ju",
                  bulletin_seconds(bulletin, now_ms), units_size(tally->bytes).text,
                  (uintmax_t)tally->errors, (uintmax_t)tally->excused);
    }
}

/* This thread never touches a mount while there are faults, so it can always end a hang. */
static void tick(void *arg, size_t taken)
{
    struct soak *soak = arg;
    struct bulletin *bulletin = soak->stage.bulletin;
    struct error err;

    announce(soak);
    if (stage_check(&soak->stage, &err) < 0 || !tally_goes_on(&soak->tally))
        bulletin->is_calm = true;
    for (unsigned i = 0; i < soak->post_count && !bulletin->is_aborted; i++) {
        if (hand_check(&soak->posts[i].hand, &err) < 0) {
            meter_fail(soak->tally.meter, &err, false);
            bulletin_report_trouble(bulletin, &err);
            bulletin->is_aborted = true;
        }
    }
}

static void introduce(const struct soak *soak)
{
    const struct terms *terms = soak->terms;

    for (size_t i = 0; i < terms->role_count; i++)
        say("%s is at %s", terms->roles[i].name, soak->stage.bulletin->places[i].point);
    say("soaking %zu files of %s in all, with --seed %ju", soak->cloud.file_count,
        units_size(soak->cloud.bytes).text, (uintmax_t)terms->schedule.seed);
}

static int load(struct soak *soak, struct error *err)
{
    const struct meter_config config = {"soak", "call", "mb_per_s", soak->post_count,
                                        .duration_ms = soak->terms->duration_ms};
    struct bulletin *bulletin = soak->stage.bulletin;
    struct record records[CAST_ROLES] = {0};
    struct error growth;

    introduce(soak);
    if (meter_start(soak->trial, &config, &soak->tally.meter, err) < 0)
        return err->code;
    bulletin->began_ms = soak->status_ms = clock_now_ms();
    int rc = team_run(&(struct team){soak->post_count, soak->post_count, work, tick, soak}, err);
    bulletin->is_calm = true;
    rc = rc ?: stage_check(&soak->stage, err);

    json_t *phase = meter_end(soak->tally.meter);
    if (rc < 0) {
        json_object_set_new(phase, "complete", json_false());
        trial_note(soak->trial, "The run was ended: %s.", err->text);
    }
    trial_add_phase(soak->trial, phase);
    stage_stop(&soak->stage);
    for (unsigned i = 0; i < soak->post_count; i++)
        record_add(&records[soak->posts[i].hand.role], &soak->posts[i].hand.record);
    if (soak_report(soak->trial, &soak->tally, records, &growth) < 0 && rc == 0) {
        *err = growth;
        rc = err->code;
    }
    return rc;
}

int soak_run(const struct terms *terms, struct trial *trial, struct error *err)
{
    struct soak *soak = calloc(1, sizeof *soak);

    if (!soak)
        return error_no_memory(err);
    soak->terms = terms;
    soak->trial = trial;
    int rc = set_up(soak, err) ?: load(soak, err);
    truth_free(&soak->truth);
    cloud_close(&soak->cloud);
    sources_free(&soak->sources);
    stage_stop(&soak->stage);
    stage_free(&soak->stage);
    json_decref(soak->tally.excuses);
    free(soak->posts);
    free(soak);
    return rc;
}
