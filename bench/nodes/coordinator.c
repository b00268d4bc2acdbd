/*
 * Gives each node its order, passes what it tells to the result, and releases a meeting once all
 * that still run have come. No node is waited for beyond a deadline: its beats stop if it dies,
 * freezes or is cut off, and they say so if its filesystem hangs. The loop owns the nodes.
 */
#include "bench/nodes/coordinator.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "bench/interrupt.h"
#include "bench/nodes/order.h"
#include "bench/nodes/protocol.h"
#include "bench/nodes/tether.h"
#include "bench/run/result_json.h"
#include "cli/progress.h"
#include "cli/state.h"
#include "client/hostlist.h"

#define TICK_MS 50

enum node_state {
    NODE_WORKING,
    NODE_MEETING, /* it has made its offer */
    NODE_PARTING, /* it waits in trial_part() */
    NODE_LEAVING, /* it has told how it ended; its agent is free once the deputy has exited */
    NODE_GONE,
};

struct node {
    struct coordinator *coordinator;
    unsigned number;
    struct addresses addresses;
    struct tether *tether;
    enum node_state state;
    bool is_interrupted;
    int64_t heard_ms;
    json_t *beat, *offer; /* the latest of each, or NULL */
    struct error trouble; /* that kept it from being called */
};

struct coordinator {
    const struct job *job;
    const struct strings *names;
    uint64_t token;
    struct result *result;
    struct keyring *keys;
    struct pool *pool;
    struct loop *loop;
    struct progress progress;
    struct latch finished;
    size_t counts[NODE_GONE + 1]; /* of the nodes in each state */
    struct node nodes[];
};

static void set_state(struct node *node, enum node_state state)
{
    node->coordinator->counts[node->state]--;
    node->coordinator->counts[state]++;
    node->state = state;
}

/* `news` is "lost" or "error". What the node itself has said of its end stands. */
static void dismiss(struct node *node, const char *news, const char *why)
{
    if (node->state < NODE_LEAVING)
        result_take(node->coordinator->result, node->number,
                    json_pack("{s:o}", news, result_text(why)));
    if (node->tether)
        tether_drop(node->tether);
    set_state(node, NODE_GONE);
}

static void tell_node(struct node *node, const json_t *message)
{
    struct error err;

    if (tether_send(node->tether, message, &err) < 0)
        dismiss(node, "lost", err.text);
}

/* Those that wait in `state` go on. Takes `answer`. */
static void release(struct coordinator *coordinator, enum node_state state, json_t *answer)
{
    for (size_t i = 0; i < coordinator->names->count; i++) {
        struct node *node = &coordinator->nodes[i];

        if (node->state == state) {
            set_state(node, NODE_WORKING);
            tell_node(node, answer);
        }
    }
    json_decref(answer);
}

static json_t *gather_offers(const struct coordinator *coordinator)
{
    json_t *offers = json_array();

    for (size_t i = 0; i < coordinator->names->count; i++) {
        const struct node *node = &coordinator->nodes[i];

        json_array_append(offers, node->state == NODE_MEETING ? node->offer : json_null());
    }
    return json_pack("{s:o}", "offers", offers);
}

/* After Ctrl-C the nodes leave a meeting by themselves. */
static void move_on(struct coordinator *coordinator)
{
    const size_t *counts = coordinator->counts;

    if (counts[NODE_WORKING] == 0 && counts[NODE_MEETING] > 0 && !interrupt_pending())
        release(coordinator, NODE_MEETING, gather_offers(coordinator));
    if (counts[NODE_WORKING] + counts[NODE_MEETING] == 0 && counts[NODE_PARTING] > 0)
        release(coordinator, NODE_PARTING, json_pack("{s:b}", "parted", true));
    if (counts[NODE_GONE] == coordinator->names->count)
        latch_open(&coordinator->finished);
}

static void keep(json_t **place, json_t *value)
{
    json_decref(*place);
    *place = json_incref(value);
}

static void on_heard(void *owner, json_t *message)
{
    struct node *node = owner;

    node->heard_ms = clock_now_ms();
    if (json_object_get(message, "beat")) {
        keep(&node->beat, json_object_get(message, "beat"));
    } else if (json_object_get(message, "meet")) {
        keep(&node->offer, json_object_get(message, "meet"));
        set_state(node, NODE_MEETING);
    } else if (json_object_get(message, "part")) {
        set_state(node, NODE_PARTING);
    } else {
        if (json_object_get(message, "done") || json_object_get(message, "error"))
            set_state(node, NODE_LEAVING);
        result_take(node->coordinator->result, node->number, json_incref(message));
    }
    json_decref(message);
    move_on(node->coordinator);
}

static void on_ended(void *owner, bool is_lost, const char *why)
{
    struct node *node = owner;

    dismiss(node, is_lost ? "lost" : "error", why);
    move_on(node->coordinator);
}

static void pass_on_interrupt(struct node *node)
{
    json_t *message = json_pack("{s:b}", "interrupt", true);

    node->is_interrupted = true;
    tell_node(node, message);
    json_decref(message);
}

/* After Ctrl-C a node that hangs has no longer than one that is silent. */
static void watch(struct node *node)
{
    const struct job_settings *settings = node->coordinator->job->settings;
    double timeout_s = (double)settings->node_timeout_ms / 1000;
    double idle_s = result_number(node->beat, "idle_ms") / 1000;
    char why[128];

    if (clock_now_ms() - node->heard_ms > settings->node_timeout_ms)
        (void)snprintf(why, sizeof why, "it has been silent for %g s", timeout_s);
    else if (idle_s > (double)settings->stall_timeout_ms / 1000)
        (void)snprintf(why, sizeof why,
                       "it has done nothing for %.0f s, so its filesystem may hang", idle_s);
    else if (node->is_interrupted && idle_s > timeout_s)
        (void)snprintf(why, sizeof why,
                       "it has shown no progress for %.0f s, and is left to clean up by itself",
                       idle_s);
    else
        return;
    dismiss(node, "lost", why);
}

/* The node that is furthest behind decides when the phase ends. */
static void show_progress(struct coordinator *coordinator)
{
    struct progress *progress = &coordinator->progress;
    const struct node *last = NULL;
    char label[32];
    char text[2 * MEMBER_NAME_LENGTH_MAX];
    char escaped[sizeof text];

    for (size_t i = 0; i < coordinator->names->count; i++) {
        const struct node *node = &coordinator->nodes[i];

        if (node->state == NODE_WORKING && *result_string(node->beat, "label") &&
            (!last || result_number(node->beat, "share") < result_number(last->beat, "share")))
            last = node;
    }
    if (!last)
        return;
    double share = MIN(result_number(last->beat, "share"), 1);
    (void)snprintf(text, sizeof text, "%zu of %zu nodes; %s: %s", coordinator->counts[NODE_WORKING],
                   coordinator->names->count, coordinator->names->items[last->number],
                   result_string(last->beat, "text"));
    (void)text_escape(escaped, sizeof escaped, text);
    (void)text_escape(label, sizeof label, result_string(last->beat, "label"));
    progress->label = label;
    progress->total = share < 0 ? 0 : 1000;
    progress_draw(progress, (uint64_t)(MAX(share, 0) * 1000), escaped);
    progress->label = "";
}

static void tick(void *arg)
{
    struct coordinator *coordinator = arg;

    for (size_t i = 0; i < coordinator->names->count; i++) {
        struct node *node = &coordinator->nodes[i];

        if (node->state != NODE_GONE && !node->tether)
            dismiss(node, "lost", node->trouble.text);
        if (node->state < NODE_LEAVING && interrupt_pending() && !node->is_interrupted)
            pass_on_interrupt(node);
        if (node->state != NODE_GONE)
            watch(node);
    }
    move_on(coordinator);
    show_progress(coordinator);
}

/* Every name is looked up first, since that may take longer than a node waits. */
static int call_nodes(struct coordinator *coordinator, struct error *err)
{
    const struct strings *names = coordinator->names;
    int64_t timeout_ms = coordinator->job->settings->node_timeout_ms;

    for (unsigned i = 0; i < names->count; i++) {
        struct node *node = &coordinator->nodes[i];

        *node = (struct node){coordinator, i};
        if (interrupt_check(err) < 0)
            return err->code;
        (void)address_resolve(names->items[i], &node->addresses, &node->trouble);
    }
    json_t *order = order_write(coordinator->job, names, coordinator->token, err);
    if (!order)
        return err->code;
    for (unsigned i = 0; i < names->count; i++) {
        struct node *node = &coordinator->nodes[i];
        /* The channel leaves half the time for a new connection. */
        const struct tether_config config = {{{names->items[i], TRANSPORT_TCP, coordinator->keys},
                                              coordinator->loop,
                                              coordinator->pool,
                                              .silence_ms = timeout_ms / 2,
                                              .patience_ms = timeout_ms},
                                             coordinator->token,
                                             i,
                                             on_heard,
                                             on_ended,
                                             node};

        node->heard_ms = clock_now_ms();
        if (json_object_set_new(order, "node", json_integer(i)) < 0)
            error_no_memory(&node->trouble);
        if (node->trouble.code == 0)
            (void)tether_start(&config, &node->addresses, order, &node->tether, &node->trouble);
    }
    json_decref(order);
    return 0;
}

static void coordinator_free(struct coordinator *coordinator)
{
    for (size_t i = 0; i < coordinator->names->count; i++) {
        tether_free(coordinator->nodes[i].tether);
        json_decref(coordinator->nodes[i].beat);
        json_decref(coordinator->nodes[i].offer);
    }
    loop_stop(coordinator->loop);
    progress_end(&coordinator->progress);
    pool_destroy(coordinator->pool);
    keyring_free(coordinator->keys);
    free(coordinator);
}

int coordinator_run(const struct job *job, const struct strings *nodes, uint64_t token,
                    struct result *result, struct error *err)
{
    struct coordinator *coordinator =
        calloc(1, sizeof *coordinator + nodes->count * sizeof(struct node));

    if (!coordinator)
        return error_no_memory(err);
    *coordinator = (struct coordinator){job,
                                        nodes,
                                        token,
                                        result,
                                        .progress = progress_start(),
                                        .finished = LATCH_INIT,
                                        .counts[NODE_WORKING] = nodes->count};
    /* The result reports the nodes, which the channels' log would call workers. */
    int rc = log_set_levels("transport=error", err);
    if (rc == 0 && (rc = state_find_keys(job->keys->key_file, &coordinator->keys, err)) < 0 &&
        !job->keys->key_file)
        error_set(err, -ENOENT, "--nodes needs the agents' --key-file");
    if (rc == 0)
        rc = pool_create(POOL_BYTES_MIN + round_up(4 * FETCH_BYTES * nodes->count, POOL_BYTES_MIN),
                         &coordinator->pool, err);
    if (rc == 0)
        rc = loop_start("fsbench-nodes", &coordinator->loop, err);
    if (rc == 0)
        rc = call_nodes(coordinator, err);
    while (rc == 0 && !latch_wait_ms(&coordinator->finished, TICK_MS))
        loop_call(coordinator->loop, tick, coordinator);
    coordinator_free(coordinator);
    return rc;
}
