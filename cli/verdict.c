/*
 * Requests' time is divided among the parts that they waited for, and the largest part is the
 * bottleneck, unless there is so little of it that the application is. Then come the symptoms. One
 * that explains that part, or that fails requests, is the verdict. The others are only mentioned.
 */
#include "cli/verdict_state.h"

#include <stdarg.h>
#include <string.h>

#include "base/text.h"
#include "cli/figures.h"

#define BUSY_LOAD 0.3    /* with fewer requests in hand, on average, the process mostly waits */
#define CROSSING_S 20e-6 /* about what a request costs in the kernel, which no metric sees */
#define STUCK_S 2.0
#define CPU_BOUND_SHARE 0.8

void finding_begin(struct finding *finding, const char *blame, const char *cause,
                   const char *subject, const char *format, ...)
{
    va_list args;

    *finding = (struct finding){blame, cause};
    (void)snprintf(finding->subject, sizeof finding->subject, "%s", subject);
    va_start(args, format);
    (void)vsnprintf(finding->summary, sizeof finding->summary, format, args);
    va_end(args);
}

void finding_add(struct finding *finding, const char *format, ...)
{
    char sentence[sizeof finding->evidence];
    size_t length = strlen(finding->evidence);
    va_list args;

    va_start(args, format);
    (void)vsnprintf(sentence + 1, sizeof sentence - 1, format, args);
    va_end(args);
    sentence[0] = ' ';
    text_escape(finding->evidence + length, sizeof finding->evidence - length,
                sentence + (length == 0));
}

/* Dividing the time. */

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names;
}

/* These wait for the store itself, with no worker between. */
static bool changes_the_store(const struct op_activity *op)
{
    return is_among(op->name, (const char *const[]){"flush", "fsync", "fsyncdir", "mkdir", "rename",
                                                    "rmdir", "unlink", NULL});
}

static bool asks_for_names(const struct op_activity *op)
{
    return is_among(op->name, (const char *const[]){"lookup", "getattr", "opendir", "readdir",
                                                    "stat", "list", NULL});
}

static double wait_load(const struct activity *activity, const char *resource)
{
    for (size_t i = 0; i < activity->waits.count; i++)
        if (strcmp(activity->waits.items[i].name, resource) == 0)
            return activity->waits.items[i].load;
    return 0;
}

static void add_split(double *loads, const struct split *split)
{
    loads[PART_NETWORK] += split->network;
    loads[PART_WORKER] += split->queue + split->service;
    loads[PART_ORIGIN] += split->origin;
}

static void divide_a_mounts_time(struct inquest *inquest)
{
    const struct activity *activity = inquest->activity;
    double *loads = inquest->loads;

    for (size_t i = 0; i < activity->workers.count; i++)
        add_split(loads, &activity->workers.items[i].split);
    for (size_t i = 0; i < activity->ops.count; i++)
        if (changes_the_store(&activity->ops.items[i]))
            inquest->upload_load += activity->ops.items[i].load;
    inquest->upload_load += wait_load(activity, "staging_room");

    /* Workers are also asked ahead of readers. Only as much counts as requests have waited, and
     * that includes the oldest, whose listing may be a page at a time. */
    double waited = MAX(inquest->request_load - inquest->upload_load, 0) +
                    MIN(activity->oldest_s / activity->seconds, 1);
    double asked = loads[PART_NETWORK] + loads[PART_WORKER] + loads[PART_ORIGIN];
    for (enum part part = PART_NETWORK; asked > waited && part < PARTS; part++)
        loads[part] *= waited / asked;
    loads[PART_ORIGIN] += inquest->upload_load;

    double elsewhere = loads[PART_NETWORK] + loads[PART_WORKER] + loads[PART_ORIGIN];
    double rest = MAX(inquest->request_load - elsewhere, 0);
    /* Reads that fall back on the origin have no worker to give their time. */
    loads[activity->fallback_reads > 0 ? PART_ORIGIN : PART_MOUNT] += rest;
    loads[PART_MOUNT] += inquest->requests * CROSSING_S;
}

/* `load` is the largest part's. A worker does not know its calls' ages, only its fetches. */
static bool has_stuck_requests(const struct activity *activity, double load)
{
    const struct supply *supply = &activity->supply;

    if (!activity->is_worker)
        return activity->oldest_s >= STUCK_S && load < MAX(activity->in_flight / 2, BUSY_LOAD);
    return activity->former_origin_in_flight > 0 && supply->in_flight > 0 && supply->bytes == 0 &&
           supply->first_bytes == 0 && load < BUSY_LOAD;
}

static bool any_worker_has_requests(const struct activity *activity)
{
    for (size_t i = 0; i < activity->workers.count; i++)
        if (activity->workers.items[i].in_flight > 0)
            return true;
    return false;
}

/* Requests that have not ended have no time to divide, so it goes by who has them. */
static enum part holder_of_stuck_requests(const struct activity *activity)
{
    const struct supply *supply = &activity->supply;

    if (supply->in_flight > 0 || supply->retries > 0 || supply->sent_bytes > 0)
        return PART_ORIGIN;
    return any_worker_has_requests(activity) ? PART_WORKER : PART_MOUNT;
}

static void add_up(struct inquest *inquest)
{
    const struct activity *activity = inquest->activity;

    for (size_t i = 0; i < activity->ops.count; i++) {
        const struct op_activity *op = &activity->ops.items[i];

        inquest->requests += op->requests;
        inquest->errors += op->errors;
        inquest->errors_ever += op->errors_ever;
        inquest->bytes += op->bytes;
        if (activity->is_worker && !asks_for_names(op) && strcmp(op->name, "read") != 0)
            continue;
        inquest->awaited += op->requests;
        inquest->request_load += op->load;
        inquest->naming_load += asks_for_names(op) ? op->load : 0;
    }
    for (size_t i = 0; i < activity->tiers.count; i++)
        inquest->hits += activity->tiers.items[i].hits;
}

static struct inquest hold_inquest(const struct activity *activity)
{
    struct inquest inquest = {activity};
    enum part largest = PART_MOUNT;

    add_up(&inquest);
    if (activity->is_worker)
        add_split(inquest.loads, &activity->own_split);
    else
        divide_a_mounts_time(&inquest);
    for (enum part part = PART_MOUNT; part < PARTS; part++) {
        inquest.total_load += inquest.loads[part];
        if (inquest.loads[part] > inquest.loads[largest])
            largest = part;
    }
    inquest.is_stuck = has_stuck_requests(activity, inquest.loads[largest]);
    inquest.bottleneck = inquest.is_stuck                 ? holder_of_stuck_requests(activity)
                         : inquest.total_load < BUSY_LOAD ? PART_APPLICATION
                                                          : largest;
    return inquest;
}

void finding_add_time(const struct inquest *inquest, enum part part, const char *whom,
                      struct finding *finding)
{
    const struct activity *activity = inquest->activity;

    if ((inquest->is_stuck || inquest->awaited == 0) && activity->in_flight > 0)
        finding_add(finding, "%.0f in flight, the oldest for %s; %s a second complete.",
                    activity->in_flight, figure_seconds(activity->oldest_s).text,
                    figure_count(inquest->requests).text);
    else if (inquest->total_load > 0)
        finding_add(finding, "Requests take %s, and %s of their time is %s.",
                    figure_seconds(ratio(inquest->request_load, inquest->awaited)).text,
                    figure_share(inquest->loads[part] / inquest->total_load).text, whom);
}

/* The largest part, where no symptom explains it. */

/* A worker gets no call for what is read by its roster, and none that ends while it loads. */
static bool is_idle(const struct inquest *inquest)
{
    const struct activity *activity = inquest->activity;
    const struct supply *supply = &activity->supply;

    if (inquest->requests > 0 || activity->in_flight > 0)
        return false;
    return !activity->is_worker ||
           (inquest->hits == 0 && supply->bytes == 0 && supply->in_flight == 0);
}

static void blame_application(const struct inquest *inquest, struct finding *finding)
{
    const struct activity *activity = inquest->activity;
    const struct supply *supply = &activity->supply;
    const char *process = activity->is_worker ? "worker" : "mount";

    if (is_idle(inquest))
        finding_begin(finding, "application", "idle", "", "the application; the %s is idle",
                      process);
    else
        finding_begin(finding, "application", "unhurried", "",
                      "the application; the %s mostly waits for requests", process);
    if (inquest->awaited > 0)
        finding_add(finding,
                    "It answers %s a second in %s each, and has none in hand %s of the time.",
                    figure_count(inquest->awaited).text,
                    figure_seconds(inquest->request_load / inquest->awaited).text,
                    figure_share(1 - inquest->total_load).text);
    else if (activity->in_flight > 0)
        finding_add(finding, "No request has ended yet: %.0f in flight, the oldest for %s.",
                    activity->in_flight, figure_seconds(activity->oldest_s).text);
    else if (!activity->is_worker)
        finding_add(finding, "No request ended. Reads from the kernel's page cache make none.");
    else if (inquest->hits > 0)
        finding_add(finding, "Mounts on its host make %s reads a second straight from its memory.",
                    figure_count(inquest->hits).text);
    else
        finding_add(finding, "No read or listing ended.");
    if (supply->bytes > 0)
        finding_add(finding, "Meanwhile the origin gives %s, with %.0f in flight.",
                    figure_rate(supply->bytes).text, supply->in_flight);
    if (inquest->errors_ever > 0)
        finding_add(finding, "%.0f have failed since its start: see warmfs errors.",
                    inquest->errors_ever);
    finding->advice = "If the job is slow, profile it, or give it more readers.";
}

static const struct wait_activity *longest_local_wait(const struct activity *activity)
{
    static const struct wait_activity none;
    const struct wait_activity *longest = &none;

    for (size_t i = 0; i < activity->waits.count; i++) {
        const struct wait_activity *wait = &activity->waits.items[i];

        if (wait->load > longest->load &&
            !is_among(wait->name, (const char *const[]){"origin_transfer", "staging_room", NULL}))
            longest = wait;
    }
    return longest;
}

/* The process that top watches, which has `load` to answer for. False if nothing stands out. */
static bool blame_process(const struct inquest *inquest, double load, struct finding *finding)
{
    const struct activity *activity = inquest->activity;
    const char *process = activity->is_worker ? "worker" : "mount";
    const struct wait_activity *wait = longest_local_wait(activity);

    if (ratio(activity->cpu_load, activity->processors) >= CPU_BOUND_SHARE) {
        finding_begin(finding, process, "cpu", "", "the %s is short of CPU", process);
        finding_add(finding, "It uses %.1f of its %.0f processors.", activity->cpu_load,
                    activity->processors);
        finding->advice = "Give it more processors, or see where they go with perf.";
        return true;
    }
    if (wait->load < load / 2)
        return false;
    finding_begin(finding, process, "contended", wait->name, "requests in the %s wait for %s",
                  process, wait->name);
    finding_add(finding, "%s waits a second, of %s each.", figure_count(wait->waits).text,
                figure_seconds(ratio(wait->load, wait->waits)).text);
    finding->advice = strcmp(wait->name, "buffer") == 0       ? "Raise --buffer-size."
                      : strcmp(wait->name, "cache_room") == 0 ? "Raise --cache-size."
                      : strcmp(wait->name, "credit") == 0     ? "Add workers."
                                                              : "See who holds it with perf.";
    return true;
}

static void blame_mount(const struct inquest *inquest, struct finding *finding)
{
    if (inquest->is_stuck) {
        finding_begin(finding, "mount", "stuck", "", "requests are stuck in the mount");
        finding_add_time(inquest, PART_MOUNT, "", finding);
        finding_add(finding, "No worker has them, and nothing is asked of the origin.");
        finding->advice = "Read the mount's log, and check the disks under its state and staging "
                          "folders.";
    } else if (!blame_process(inquest, inquest->loads[PART_MOUNT], finding)) {
        finding_begin(finding, "mount", "fuse", "",
                      "FUSE; the time goes on passing requests and bytes");
        finding_add(finding, "%s requests a second, of %s on average.",
                    figure_count(inquest->requests).text,
                    figure_bytes(ratio(inquest->bytes, inquest->requests)).text);
        finding_add_time(inquest, PART_MOUNT, "in the mount and the kernel", finding);
        finding->advice = "Read in larger pieces, or from more threads. warmfs trace --summary "
                          "shows the pattern.";
    }
}

static double load_on(const struct worker_activity *worker, enum part part)
{
    double loads[PARTS] = {0};

    add_split(loads, &worker->split);
    return loads[part];
}

/* Of a mount with some load in that part, or with stuck requests at a worker. */
static const struct worker_activity *worst_worker(const struct inquest *inquest, enum part part)
{
    const struct worker_activity *workers = inquest->activity->workers.items;
    const struct worker_activity *worst = workers;

    for (size_t i = 1; i < inquest->activity->workers.count; i++)
        if (inquest->is_stuck ? workers[i].in_flight > worst->in_flight
                              : load_on(&workers[i], part) > load_on(worst, part))
            worst = &workers[i];
    return worst;
}

static void blame_network(const struct inquest *inquest, struct finding *finding)
{
    const struct worker_activity *worker = worst_worker(inquest, PART_NETWORK);

    finding_begin(finding, "network", "transit", worker->name,
                  "the network, most of all to worker %s", worker->name);
    finding_add_time(inquest, PART_NETWORK, "in transit", finding);
    finding_add(finding, "That is %s a call over %s, at %s.",
                figure_seconds(ratio(worker->split.network, worker->requests)).text,
                worker->transport, figure_rate(worker->bytes).text);
    finding->advice = "Compare that with the link's speed. warmfs status says why this transport "
                      "was chosen, and warmfs doctor --workers tests it.";
}

static void state_busy_worker(const char *name, const struct split *split, struct finding *finding)
{
    const char *article = *name ? "worker " : "the worker";

    if (split->queue > split->service) {
        finding_begin(finding, "worker", "queueing", name, "requests queue at %s%s", article, name);
        finding->advice = "Add workers, or spread hot data with --replicas. warmfs top on the "
                          "worker shows what they wait for.";
    } else {
        finding_begin(finding, "worker", "busy", name, "%s%s is slow to serve", article, name);
        finding->advice = "Look at its CPU and its disk cache, with warmfs top on the worker.";
    }
}

static void blame_worker(const struct inquest *inquest, struct finding *finding)
{
    const struct activity *activity = inquest->activity;

    if (activity->is_worker) {
        if (!blame_process(inquest, inquest->loads[PART_WORKER], finding))
            state_busy_worker("", &activity->own_split, finding);
        finding_add_time(inquest, PART_WORKER, "the worker's own", finding);
        return;
    }
    const struct worker_activity *worker = worst_worker(inquest, PART_WORKER);
    if (inquest->is_stuck) {
        finding_begin(finding, "worker", "stuck", worker->name, "requests are stuck at worker %s",
                      worker->name);
        finding->advice = "Run warmfs top and warmfs errors on the worker.";
    } else {
        state_busy_worker(worker->name, &worker->split, finding);
        finding_add(finding, "A call waits there for %s, and is served in %s.",
                    figure_seconds(ratio(worker->split.queue, worker->requests)).text,
                    figure_seconds(ratio(worker->split.service, worker->requests)).text);
    }
    finding_add_time(inquest, PART_WORKER, "at workers", finding);
}

/* The end of an upload sends nothing. Reads would be at a worker, if only an embedded one. */
static bool waits_for_uploads(const struct inquest *inquest)
{
    const struct activity *activity = inquest->activity;

    if (!inquest->is_stuck)
        return inquest->upload_load > inquest->loads[PART_ORIGIN] / 2;
    return activity->supply.sent_bytes > 0 ||
           (activity->files_being_written > 0 && activity->own_origin_in_flight > 0 &&
            !any_worker_has_requests(activity));
}

/* A long listing has replies, but no bytes of files, and the request for it has not ended. */
static bool waits_for_names(const struct inquest *inquest)
{
    const struct supply *supply = &inquest->activity->supply;

    return (supply->bytes == 0 && supply->first_bytes > 0) ||
           (!inquest->is_stuck && inquest->naming_load > inquest->request_load / 2);
}

static void blame_origin(const struct inquest *inquest, struct finding *finding)
{
    const struct supply *supply = &inquest->activity->supply;

    if (waits_for_uploads(inquest)) {
        finding_begin(finding, "origin", "uploading", "", "writes wait for the origin");
        finding_add_time(inquest, PART_ORIGIN, "waiting for it", finding);
        finding_add(finding, "It is sent %s.", figure_rate(supply->sent_bytes).text);
        finding->advice = "Each close waits for its upload, so write several files at once, and "
                          "avoid small ones.";
        return;
    }
    if (waits_for_names(inquest)) {
        finding_begin(finding, "origin", "listing", "", "requests wait for names from the origin");
        finding_add_time(inquest, PART_ORIGIN, "waiting for it", finding);
        finding_add(finding, "It answers %s requests a second, each after %s.",
                    figure_count(supply->first_bytes).text,
                    figure_seconds(ratio(supply->first_byte_load, supply->first_bytes)).text);
        finding->advice = "A first walk lists each directory once. If it comes back, raise "
                          "--metadata-ttl or give a --manifest.";
        return;
    }
    if (inquest->is_stuck && supply->bytes == 0)
        finding_begin(finding, "origin", "silent", "", "the origin does not answer");
    else
        finding_begin(finding, "origin", "slow", "", "the origin is slow");
    finding_add_time(inquest, PART_ORIGIN, "waiting for it", finding);
    if (supply->first_bytes > 0)
        finding_add(finding, "Its first byte takes %s.",
                    figure_seconds(supply->first_byte_load / supply->first_bytes).text);
    finding_add(finding, "It gives %s, with %.0f in flight.", figure_rate(supply->bytes).text,
                supply->in_flight);
    finding->advice = "Fetch the data ahead with warmfs load PATH. warmfs doctor SOURCE tests the "
                      "way there.";
}

void verdict_reach(const struct activity *activity, struct verdict *verdict)
{
    static void (*const blame[PARTS])(const struct inquest *, struct finding *) = {
        blame_application, blame_mount, blame_network, blame_worker, blame_origin};
    const struct inquest inquest = hold_inquest(activity);

    if (!inquest_find_symptoms(&inquest, verdict))
        blame[inquest.bottleneck](&inquest, &verdict->findings[0]);
}

void verdict_of_absence(bool is_worker, bool is_frozen, const char *why, double silent_s,
                        struct verdict *verdict)
{
    const char *process = is_worker ? "worker" : "mount";
    struct finding *finding = &verdict->findings[0];

    verdict->count = 1;
    if (is_frozen) {
        finding_begin(finding, process, "frozen", "", "the %s does not answer", process);
        finding->advice = "See whether the process is stopped, swapping or starved of CPU.";
    } else {
        finding_begin(finding, process, "down", "", "the %s is down", process);
        finding->advice = "Read its log and start it again. This view goes on when it is back.";
    }
    if (why)
        finding_add(finding, "%s.", why);
    else
        finding_add(finding, "It has been silent for %s.", figure_seconds(silent_s).text);
}
