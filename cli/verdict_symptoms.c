/* Faults that counters show directly. Each finder fills in `finding`, unless it says ABSENT. */
#include "cli/figures.h"
#include "cli/verdict_state.h"

#define SATURATED_SHARE 0.85
#define LOSSY_SHARE 1e-4   /* of packets */
#define LOSSY_EVENTS_MIN 2 /* in an interval: on a quiet link, one would exceed any share */
#define PACKET_BYTES 4096
#define REFETCHED_SHARE 0.3
#define FAILING_SHARE 0.1
#define LARGE_LOSS_SHARE 0.25 /* of workers */

enum weight { ABSENT, MENTIONED, DECISIVE };

static enum weight decisive_if(bool condition)
{
    return condition ? DECISIVE : MENTIONED;
}

static void state_frozen(const struct worker_activity *worker, struct finding *finding)
{
    finding_begin(finding, "worker", "frozen", worker->name, "worker %s is frozen or cut off",
                  worker->name);
    finding->advice = "On its host, see whether the process is stopped, swapping or starved of "
                      "CPU. If it is well, check the path with warmfs doctor --workers.";
}

static enum weight find_worker_down(const struct inquest *inquest, struct finding *finding)
{
    const struct activity *activity = inquest->activity;
    const struct worker_activity *worker = activity->workers.items;
    bool is_fresh = false; /* the time that requests lost on it counts as the network's */
    size_t down = 0;

    for (; down < activity->workers.count && worker[down].up == 0; down++)
        is_fresh |= worker[down].losses > 0 || worker[down].split.network > 0;
    if (down == 0)
        return ABSENT;
    if (worker->is_silent) {
        state_frozen(worker, finding);
    } else {
        finding_begin(finding, "worker", "down", worker->name, "worker %s is down", worker->name);
        finding->advice = "Read its log and start it again, or take it out of --workers.";
    }
    finding_add(finding, "%zu of %zu workers down%s%s.", down, activity->workers.count,
                *worker->trouble ? ": " : "", worker->trouble);
    if (activity->fallback_reads > 0)
        finding_add(finding, "The mount reads %s from the origin itself.",
                    figure_rate(activity->fallback_bytes).text);
    else if (inquest->is_stuck)
        finding_add_time(inquest, PART_WORKER, "", finding);
    /* The others fetch its share again, so its loss shows as waiting for the origin. If they are
     * few, it also shows as load on them and their links. */
    bool is_large_loss = ratio((double)down, (double)activity->workers.count) >= LARGE_LOSS_SHARE;
    return decisive_if(!activity->is_worker && (is_large_loss || is_fresh || inquest->is_stuck ||
                                                inquest->bottleneck == PART_ORIGIN ||
                                                inquest->bottleneck == PART_APPLICATION));
}

/* Before its time-out has passed. A worker gives its counters without waiting for the origin. */
static enum weight find_worker_silent(const struct inquest *inquest, struct finding *finding)
{
    const struct activity *activity = inquest->activity;

    for (size_t i = 0; activity->counters_late_s > 0 && i < activity->workers.count; i++) {
        const struct worker_activity *worker = &activity->workers.items[i];

        if (worker->up > 0 && worker->in_flight > 0 && worker->requests == 0) {
            state_frozen(worker, finding);
            finding_add(finding,
                        "It has answered none of %.0f in flight, nor for %s a question about its "
                        "counters.",
                        worker->in_flight, figure_seconds(activity->counters_late_s).text);
            return DECISIVE;
        }
    }
    return ABSENT;
}

static enum weight find_denial(const struct inquest *inquest, struct finding *finding)
{
    const struct supply *supply = &inquest->activity->supply;

    if (supply->denied == 0)
        return ABSENT;
    finding_begin(finding, "origin", "denied", "", "the origin refuses the credentials");
    finding_add(finding, "It denies %s requests a second, and %s a second fail here.",
                figure_count(supply->denied).text, figure_count(inquest->errors).text);
    finding->advice = "warmfs errors has the store's own words. Mend the credentials where the "
                      "worker runs, and then warmfs reload it.";
    return decisive_if(inquest->errors > 0 || inquest->bottleneck == PART_ORIGIN);
}

static enum weight find_throttling(const struct inquest *inquest, struct finding *finding)
{
    const struct supply *supply = &inquest->activity->supply;

    if (supply->throttled == 0)
        return ABSENT;
    finding_begin(finding, "origin", "throttled", "", "the origin is throttling requests");
    finding_add(finding, "It turns away %s of %s requests a second.",
                figure_count(supply->throttled).text, figure_count(supply->requests).text);
    finding_add_time(inquest, PART_ORIGIN, "waiting for it", finding);
    finding->advice = "Fetch the data ahead with warmfs load --max-rate, share workers among "
                      "mounts, or have the store's limit raised.";
    return decisive_if(inquest->bottleneck == PART_ORIGIN);
}

static enum weight find_failing_origin(const struct inquest *inquest, struct finding *finding)
{
    const struct supply *supply = &inquest->activity->supply;
    double errors = supply->errors - supply->denied;
    double troubles = errors + MAX(supply->retries - supply->throttled, 0);

    if (troubles <= FAILING_SHARE * supply->requests)
        return ABSENT;
    finding_begin(finding, "origin", "failing", "", "requests to the origin are failing");
    finding_add(finding, "Each second %s are tried again, and %s fail for good.",
                figure_count(supply->retries).text, figure_count(errors).text);
    finding_add_time(inquest, PART_ORIGIN, "waiting for it", finding);
    finding->advice = "warmfs errors has the causes, and warmfs doctor SOURCE tests the way there.";
    return decisive_if(inquest->bottleneck == PART_ORIGIN || (errors > 0 && inquest->errors > 0));
}

static enum weight find_small_cache(const struct inquest *inquest, struct finding *finding)
{
    const struct supply *supply = &inquest->activity->supply;
    double refetched = ratio(supply->refilled_bytes, supply->filled_bytes);

    /* What comes back from a disk tier costs the origin nothing. */
    if (refetched < REFETCHED_SHARE || supply->evictions == 0 ||
        supply->bytes < supply->filled_bytes / 2)
        return ABSENT;
    finding_begin(finding, "cache", "too_small", "", "the cache is too small for the data");
    finding_add(finding, "%s of the %s that it fetches was cached before, and evicted from its %s.",
                figure_share(MIN(refetched, 1)).text, figure_rate(supply->filled_bytes).text,
                figure_bytes(supply->capacity_bytes).text);
    finding_add_time(inquest, PART_ORIGIN, "waiting for the origin", finding);
    finding->advice = "Raise --cache-size, add workers or add a --disk-cache. warmfs status PATH "
                      "gives the data's size.";
    return decisive_if(inquest->bottleneck == PART_ORIGIN);
}

/* A worker cannot see its replies' time on the wire, so while it has any, a bad link is taken to
 * matter. A port's counters are of every process. */
static enum weight weigh_link(const struct inquest *inquest)
{
    bool is_serving = inquest->activity->is_worker && inquest->awaited > 0;

    return decisive_if(inquest->bottleneck == PART_NETWORK ||
                       (inquest->bottleneck != PART_ORIGIN && (inquest->is_stuck || is_serving)));
}

static enum weight find_lossy_link(const struct inquest *inquest, struct finding *finding)
{
    const struct activity *activity = inquest->activity;

    for (size_t i = 0; activity->rdma_connections > 0 && i < activity->ports.count; i++) {
        const struct port_activity *port = &activity->ports.items[i];
        double packets = (port->sent_bytes + port->received_bytes) / PACKET_BYTES;
        double events = port->errors + port->retransmits;

        if (port->up == 0 || events <= LOSSY_SHARE * packets ||
            events * activity->seconds + 0.5 < LOSSY_EVENTS_MIN)
            continue;
        finding_begin(finding, "network", "lossy", port->name,
                      "the RDMA link at %s is losing packets", port->name);
        finding_add(finding, "It has %s errors and %s retransmits a second.",
                    figure_count(port->errors).text, figure_count(port->retransmits).text);
        if (!activity->is_worker)
            finding_add_time(inquest, PART_NETWORK, "on the network", finding);
        finding->advice = "warmfs doctor --workers shows which counters rise, and checks PFC, ECN "
                          "and the MTU. Then look at the cable and the switch port.";
        return weigh_link(inquest);
    }
    return ABSENT;
}

static enum weight find_full_link(const struct inquest *inquest, struct finding *finding)
{
    const struct activity *activity = inquest->activity;

    for (size_t i = 0; activity->rdma_connections > 0 && i < activity->ports.count; i++) {
        const struct port_activity *port = &activity->ports.items[i];

        if (port_use(port) < SATURATED_SHARE)
            continue;
        finding_begin(finding, "network", "saturated", port->name,
                      "the RDMA link at %s is saturated", port->name);
        finding_add(finding, "It carries %s of its %s, for all processes.",
                    figure_share(port_use(port)).text, figure_rate(port->link_bytes).text);
        finding->advice = "Add NICs with --rdma-nics, or spread hot data with --replicas.";
        return weigh_link(inquest);
    }
    return ABSENT;
}

static enum weight find_failures(const struct inquest *inquest, struct finding *finding)
{
    const struct activity *activity = inquest->activity;

    if (inquest->errors == 0)
        return ABSENT;
    finding_begin(finding, activity->is_worker ? "worker" : "mount", "failing", "",
                  "requests are failing");
    finding_add(finding, "%s of %s a second.", figure_count(inquest->errors).text,
                figure_count(inquest->requests).text);
    finding->advice = "warmfs errors has the causes.";
    return decisive_if(inquest->errors > FAILING_SHARE * inquest->requests);
}

/* Causes come before what they cause. */
static enum weight (*const symptoms[])(const struct inquest *, struct finding *) = {
    find_worker_silent, find_denial,     find_worker_down, find_throttling, find_failing_origin,
    find_small_cache,   find_lossy_link, find_full_link,   find_failures,
};

bool inquest_find_symptoms(const struct inquest *inquest, struct verdict *verdict)
{
    bool is_decided = false;

    verdict->count = 1;
    for (size_t i = 0; i < ARRAY_SIZE(symptoms); i++) {
        struct finding finding;
        enum weight weight = symptoms[i](inquest, &finding);

        if (weight == DECISIVE && !is_decided) {
            verdict->findings[0] = finding;
            is_decided = true;
        } else if (weight != ABSENT && verdict->count < VERDICT_FINDINGS_MAX) {
            verdict->findings[verdict->count++] = finding;
        }
    }
    return is_decided;
}
