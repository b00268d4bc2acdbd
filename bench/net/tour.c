/*
 * A step is one testbed on each peer that is read from. The nodes meet to start it and again before
 * it is closed, whether they take part or not. They choose their steps only by the settings and by
 * what they have told each other, so all meet equally often.
 */
#include "bench/net/tour.h"

#include <string.h>

#include "bench/interrupt.h"
#include "bench/net/measure.h"
#include "bench/run/result_json.h"
#include "transport/rdma_nics.h"

#define NAME_BYTES (2 * MEMBER_NAME_LENGTH_MAX + 64)
#define STEPS_PER_REPEAT (UINT32_C(1) << 20)

struct tour {
    const struct net_settings *settings;
    struct trial *trial;
    struct peers peers;
    struct testbed_ticket ticket;
    unsigned kinds; /* a bit for each transport that is being measured */
    unsigned usual_queue_pairs;
    unsigned steps;
    json_t *unsupported;
};

static const char *own_name(const struct tour *tour)
{
    return tour->trial->node_names ? tour->trial->node_names[tour->trial->node] : "here";
}

/* Every worker, as a mount does. Among nodes, the next, so that each has one reader. */
static struct span_of_peers usual_peers(const struct tour *tour)
{
    return tour->peers.are_nodes ? (struct span_of_peers){tour->trial->node + 1, 1}
                                 : (struct span_of_peers){0, tour->peers.count};
}

static struct rig_config next_rig(struct tour *tour, const struct point *point,
                                  struct span_of_peers from)
{
    tour->ticket.serial++;
    return (struct rig_config){tour->settings, point, &tour->peers, from, tour->ticket};
}

/* Closes the step's testbeds once all have done. `is_so` becomes true if it is on any node. */
static int end_step(struct tour *tour, struct span_of_peers from, bool *is_so, int rc,
                    struct error *err)
{
    if (rc == 0)
        rc = trial_meet_any(tour->trial, is_so, err);
    if (rc < 0 && !trial_part(tour->trial))
        return rc; /* the others may be reading from them still */
    for (unsigned i = 0; i < from.count; i++)
        peer_close_testbed(&tour->peers.all[(from.first + i) % tour->peers.count], tour->ticket);
    return rc;
}

/* Takes `keys`. With no peers to read from, this node only keeps in step. */
static int take_step(struct tour *tour, const struct point *point, const char *label,
                     struct span_of_peers from, json_t *keys, struct error *err)
{
    const char *kind = transport_names[point->kind];
    char name[NAME_BYTES];
    struct measurement measurement = {next_rig(tour, point, from), name, keys};

    (void)snprintf(name, sizeof name, "%s %s%s%s", sweep_infos[point->sweep].name, kind,
                   strcmp(label, kind) == 0 ? "" : " ", strcmp(label, kind) == 0 ? "" : label);
    tour->steps++;
    int rc = from.count > 0 ? measure_point(&measurement, tour->trial, err)
                            : trial_meet(tour->trial, NULL, NULL, err);
    json_decref(keys);
    if (measurement.unsupported.code < 0) {
        trial_note(tour->trial, "Unsupported: %s, since %s.", name, measurement.unsupported.text);
        json_array_append_new(tour->unsupported,
                              json_pack("{s:o, s:o}", "name", result_text(name), "reason",
                                        result_text(measurement.unsupported.text)));
    }
    rc = end_step(tour, from, &measurement.has_failed, rc, err);
    /* Each further point would wait for the same fault. Other links and settings may yet work. */
    if (measurement.has_failed && point->sweep != SWEEP_PAIRS &&
        (point->sweep < SWEEP_DEPTH || point_is_unvaried(tour->settings, point))) {
        tour->kinds &= ~(1U << point->kind);
        trial_note(tour->trial, "After that failure, no more was measured over %s.", kind);
    }
    return rc;
}

/* In rounds, in each of which no node and no peer has two partners. */
static int sweep_pairs(struct tour *tour, enum transport_kind kind, struct error *err)
{
    const struct point point = sweep_base(tour->settings, SWEEP_PAIRS, kind);
    const struct peers *peers = &tour->peers;
    unsigned rounds = MAX(peers->count, tour->trial->node_count);
    int rc = 0;

    for (unsigned round = peers->are_nodes; rc == 0 && round < rounds; round++) {
        unsigned peer = (tour->trial->node + round) % rounds;
        const char *from = peer < peers->count ? peers->all[peer].name : "";
        char label[NAME_BYTES - 32];

        (void)snprintf(label, sizeof label, "%s to %s", from, own_name(tour));
        rc = take_step(tour, &point, label, (struct span_of_peers){peer, peer < peers->count},
                       json_pack("{s:o, s:o, s:o, s:i}", "x", result_text(label), "from",
                                 result_text(from), "to", result_text(own_name(tour)),
                                 "participants", 1),
                       err);
    }
    return rc;
}

/* The first node reads from all peers at once, and then all nodes read from the first peer. */
static int sweep_many(struct tour *tour, enum transport_kind kind, struct error *err)
{
    const struct point point = sweep_base(tour->settings, SWEEP_MANY, kind);
    const struct trial *trial = tour->trial;
    unsigned itself = tour->peers.are_nodes;
    bool is_first = trial->node == 0;

    if (trial->node_count < 2)
        return 0;
    int rc = take_step(tour, &point, "to one",
                       (struct span_of_peers){itself, is_first ? tour->peers.count - itself : 0},
                       json_pack("{s:s, s:o, s:i}", "x", "many to one", "to",
                                 result_text(own_name(tour)), "participants", 1),
                       err);
    if (rc < 0 || !(tour->kinds & 1U << kind))
        return rc;
    return take_step(tour, &point, "from one", (struct span_of_peers){0, !(itself && is_first)},
                     json_pack("{s:s, s:o, s:i}", "x", "one to many", "from",
                               result_text(tour->peers.all[0].name), "participants",
                               (int)(trial->node_count - itself)),
                     err);
}

static int sweep_over(struct tour *tour, enum sweep sweep, enum transport_kind kind,
                      struct error *err)
{
    struct points points;
    int rc = 0;

    if (sweep == SWEEP_PAIRS)
        return sweep_pairs(tour, kind, err);
    if (sweep == SWEEP_MANY)
        return sweep_many(tour, kind, err);
    sweep_points(tour->settings, sweep, kind, tour->usual_queue_pairs, &points);
    for (size_t i = 0; rc == 0 && i < points.count && (tour->kinds & 1U << kind); i++)
        rc = take_step(tour, &points.items[i], points.items[i].label, usual_peers(tour), NULL, err);
    return rc;
}

/*
 * RDMA and TCP are measured if any link has them, so that those which lack them are named. Shm is
 * only if all have it. `why_not` is set by this node's first link that lacks the transport.
 */
static int try_kind(struct tour *tour, enum transport_kind kind, struct error *why_not,
                    struct error *err)
{
    const struct point point = sweep_base(tour->settings, SWEEP_LATENCY, kind);
    const struct span_of_peers from = usual_peers(tour);
    struct rig_config config = next_rig(tour, &point, (struct span_of_peers){from.first, 1});
    bool needs_all = kind == TRANSPORT_SHM;
    bool is_settled = false; /* by one that works, or if all must, by one that does not */
    struct error fault;

    why_not->code = 0;
    if (kind == TRANSPORT_RDMA && !rdma_nics_exist())
        rdma_no_device(why_not);
    for (unsigned i = why_not->code ? from.count : 0; i < from.count && !is_settled; i++) {
        struct rig *rig = NULL;

        trial_show(tour->trial, transport_names[kind], -1, "connecting");
        config.from.first = from.first + i;
        if (rig_open(&config, &rig, &fault) < 0 && why_not->code == 0)
            *why_not = fault;
        if (rig && kind == TRANSPORT_RDMA)
            tour->usual_queue_pairs = rig->routes[0].queue_pairs;
        is_settled = needs_all ? !rig : rig != NULL;
        rig_close(rig);
    }
    int rc = end_step(tour, from, &is_settled, 0, err);
    if (is_settled != needs_all)
        tour->kinds |= 1U << kind;
    else if (why_not->code == 0)
        error_set(why_not, -ENOTCONN, "another node lacks it");
    return rc;
}

static int find_kinds(struct tour *tour, struct error *err)
{
    unsigned named = tour->settings->kinds;
    struct error why_not[TRANSPORT_TCP + 1] = {0};

    for (enum transport_kind kind = TRANSPORT_RDMA; kind <= TRANSPORT_TCP; kind++) {
        if (named && !(named & 1U << kind))
            continue;
        if (try_kind(tour, kind, &why_not[kind], err) < 0)
            return err->code;
        if (named && !(tour->kinds & 1U << kind)) {
            *err = why_not[kind];
            return error_wrap(err, "cannot measure %s", transport_names[kind]);
        }
    }
    if (tour->kinds == 0) {
        *err = why_not[TRANSPORT_TCP];
        return err->code;
    }
    for (enum transport_kind kind = TRANSPORT_RDMA; !named && kind <= TRANSPORT_TCP; kind++)
        if (kind != TRANSPORT_SHM && !(tour->kinds & 1U << kind))
            trial_note(tour->trial, "Not measured over %s: %s", transport_names[kind],
                       why_not[kind].text);
    return 0;
}

/* A testbed pins only 4 MiB, so it may have RDMA where a worker, with its whole cache, has none. */
static void check_workers_own_rdma(const struct tour *tour)
{
    const struct peers *peers = &tour->peers;
    struct error first = {0};
    struct error later;
    unsigned lacking = 0;

    for (unsigned i = 0; i < peers->count && !interrupt_pending(); i++) {
        trial_show(tour->trial, "rdma", -1, "connecting");
        lacking += peer_try_rdma(peers, &peers->all[i], &tour->settings->rdma,
                                 lacking ? &later : &first) < 0;
    }
    if (lacking > 0)
        trial_note(tour->trial,
                   "Whatever the figures say, mounts get no RDMA from %u of %u workers: %s",
                   lacking, peers->count, first.text);
}

static void explain(const struct tour *tour)
{
    const struct net_settings *settings = tour->settings;
    struct trial *trial = tour->trial;

    if (tour->kinds & 1U << TRANSPORT_SHM)
        trial_note(trial, "The other end is on this host, so no network was crossed. Over shm, "
                          "the figure is that of reading each byte once.");
    if (settings->sweeps & (1U << SWEEP_SIZE | 1U << SWEEP_LATENCY) &&
        settings->sizes.items[settings->sizes.count - 1] > CALL_REPLY_MAX)
        trial_note(trial, "A message above 1 MiB goes as calls of 1 MiB at once, as a mount's do.");
    trial_note(trial,
               settings->verify
                   ? "Every byte was checked, and the reader's CPU includes that."
                   : "Every byte of the warm-ups was checked, and parts of each later reply.");
}

static int take_all_steps(struct tour *tour, struct error *err)
{
    int rc = find_kinds(tour, err);

    if (rc == 0 && tour->kinds & 1U << TRANSPORT_RDMA && !tour->peers.are_nodes)
        check_workers_own_rdma(tour);
    if (rc == 0)
        explain(tour);
    for (enum sweep sweep = 0; sweep < SWEEPS; sweep++)
        for (enum transport_kind kind = TRANSPORT_RDMA; rc == 0 && kind <= TRANSPORT_TCP; kind++)
            if (tour->settings->sweeps & 1U << sweep && tour->kinds & 1U << kind)
                rc = sweep_over(tour, sweep, kind, err);
    if (rc == 0 && tour->steps == 0)
        rc = error_set(err, -ENOTSUP, "those sweeps need %s",
                       tour->settings->sweeps == 1U << SWEEP_MANY ? "two or more --nodes"
                                                                  : "RDMA, which is not in use");
    return rc;
}

int tour_run(const struct net_settings *settings, const char *workers, const struct keyring *keys,
             struct trial *trial, struct error *err)
{
    struct tour tour = {settings, trial,
                        .ticket = {trial->token, trial->repeat * STEPS_PER_REPEAT}};

    if (!workers && trial->node_count < 2)
        return error_set(err, -EINVAL, "give --workers, or two or more --nodes");
    tour.unsupported = json_array();
    int rc = peers_open(&tour.peers, workers, settings, keys, trial, err);
    if (rc == 0)
        rc = take_all_steps(&tour, err);
    trial_set(trial, "unsupported", tour.unsupported);
    peers_hang_up(&tour.peers);
    if (rc == 0) /* so that no node stops serving while another still calls */
        rc = trial_meet(trial, NULL, NULL, err);
    peers_close(&tour.peers);
    return rc;
}
