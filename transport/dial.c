#include "transport/dial.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "transport/rdma_nics.h"
#include "transport/rdma_plan.h"

/* For so long TCP is held back for RDMA, so that a channel seldom starts on the slower one. */
#define RDMA_GRACE_MS 1000

/* Best first. */
static const enum transport_kind preference[] = {TRANSPORT_SHM, TRANSPORT_RDMA, TRANSPORT_TCP};

static void on_greeted(struct greeting *greeting, struct link *link);

static bool wants(const struct dial *dial, enum transport_kind kind)
{
    return dial->wanted == TRANSPORT_AUTO || dial->wanted == kind;
}

static bool is_put_off(const struct dial *dial, enum transport_kind kind)
{
    return kind == TRANSPORT_RDMA && dial->rdma->is_put_off && dial->wanted == TRANSPORT_AUTO &&
           (dial->offer.kinds & 1U << TRANSPORT_TCP);
}

static bool may_use(const struct dial *dial, enum transport_kind kind)
{
    return wants(dial, kind) && (dial->offer.kinds & 1U << kind) && !is_put_off(dial, kind);
}

static void rule_out(struct dial *dial, enum transport_kind kind, const char *why)
{
    (void)snprintf(dial->absences[kind], sizeof dial->absences[kind], "%.300s", why);
}

/* Lists what ruled out each wanted transport that is better than `kind`. */
static void list_absences(const struct dial *dial, enum transport_kind kind, char *out, size_t size)
{
    *out = '\0';
    for (size_t i = 0; i < ARRAY_SIZE(preference) && preference[i] != kind; i++) {
        size_t used = strlen(out);
        if (wants(dial, preference[i]))
            (void)snprintf(out + used, size - used, "%sno %s: %s", used > 0 ? "; " : "",
                           transport_names[preference[i]], dial->absences[preference[i]]);
    }
}

void dial_explain(const struct dial *dial, enum transport_kind kind, char *out, size_t size)
{
    if (dial->wanted != TRANSPORT_AUTO)
        (void)snprintf(out, size, "asked for");
    else if (kind == TRANSPORT_SHM)
        (void)snprintf(out, size, "the worker is on this host");
    else
        list_absences(dial, kind, out, size);
}

/* NULL on failure. */
static struct greeting *greet(struct dial *dial, enum transport_kind kind,
                              struct connect_request request, struct error *err)
{
    request.loop = dial->loop;
    request.pool = dial->pool;
    request.rdma = dial->rdma;
    struct greeting *greeting = greeting_start(kind, &request, dial->keys, on_greeted, err);
    if (greeting) {
        greeting->owner = dial;
        LIST_INSERT_HEAD(&dial->greetings, greeting, siblings);
    }
    return greeting;
}

static bool hand_over(struct dial *dial, struct link *link, int rail)
{
    enum transport_kind kind = link->kind;
    struct error fault;

    if (dial->linked(dial, link, rail, &fault) < 0) {
        rule_out(dial, kind, fault.text);
        return false;
    }
    dial->has_linked = true;
    return true;
}

static void part_with_tcp(struct dial *dial, bool is_of_use)
{
    struct link *link = dial->greeted;

    event_del(dial->timer);
    dial->greeted = NULL;
    if (link && !link_is_up(link))
        rule_out(dial, TRANSPORT_TCP, link->error.text);
    if (link && link_is_up(link) && is_of_use && may_use(dial, TRANSPORT_TCP))
        hand_over(dial, link, -1);
    else
        link_free(link);
}

static void finish(struct dial *dial)
{
    dial->is_busy = false;
    dial->done(dial);
}

static void conclude(struct dial *dial)
{
    char absences[3 * (sizeof dial->absences[0] + 16)];

    part_with_tcp(dial, true);
    dial->error.code = 0;
    if (!dial->has_linked) {
        list_absences(dial, TRANSPORT_AUTO, absences, sizeof absences);
        error_set(&dial->error, -ENOTCONN, "%s; %s", absences,
                  dial->wanted == TRANSPORT_AUTO ? "give the worker --transport auto"
                                                 : "mend that, or use --transport auto");
    }
    finish(dial);
}

unsigned dial_queue_pairs_wanted(const struct dial *dial)
{
    if (!may_use(dial, TRANSPORT_RDMA))
        return 0;
    return rdma_plan_queue_pairs(dial->rdma, dial->offer.rail_count, dial->on_rail_max);
}

static bool lacks_queue_pairs(const struct dial *dial)
{
    unsigned count = 0;

    for (size_t i = 0; i < ARRAY_SIZE(dial->on_rail); i++)
        count += dial->on_rail[i];
    return count < dial_queue_pairs_wanted(dial);
}

/*
 * The emptiest, or -1. None gets more than its share, so that a rail that is down leaves a lack,
 * and is used again when it returns.
 */
static int choose_rail(const struct dial *dial)
{
    unsigned count = dial->offer.rail_count;
    int best = -1;

    for (unsigned i = 0; i < count; i++) {
        unsigned rail = (dial->turn + i) % count;
        if (dial->offer.rails[rail].up && !(dial->failed_rails & 1U << rail) &&
            dial->on_rail[rail] * count < dial_queue_pairs_wanted(dial) &&
            (best < 0 || dial->on_rail[rail] < dial->on_rail[best]))
            best = (int)rail;
    }
    return best;
}

static void fail_rail(struct dial *dial, int rail, const struct error *cause)
{
    log_debug("no RDMA to %s: %s", address_format(&dial->offer.rails[rail].address).text,
              cause->text);
    dial->failed_rails |= 1U << rail;
    rule_out(dial, TRANSPORT_RDMA, cause->text);
}

/* The worker has just answered over TCP, and the handshake includes pinning the buffers here. */
static void greet_rail(struct dial *dial, int rail)
{
    const union address *reached = &dial->addresses.items[dial->address];
    union address address = dial->offer.rails[rail].address;
    const struct connect_request request = {.address = &address,
                                            .offer = &dial->offer,
                                            .patience_ms = dial->silence_ms,
                                            .siblings = dial->on_rail[rail],
                                            .turn =
                                                dial->turn + (unsigned)rail + dial->on_rail[rail]};
    struct error fault;

    if (address_same_host(&address, reached)) /* with the scope that a link-local one needs */
        address = address_with_port(reached, address_port(&address));
    struct greeting *greeting = greet(dial, TRANSPORT_RDMA, request, &fault);
    if (!greeting) {
        fail_rail(dial, rail, &fault);
        return;
    }
    greeting->rail = rail;
    greeting->place = dial->on_rail[rail]++;
}

static void try_rdma(struct dial *dial)
{
    struct timeval grace = timeval_from_ms(RDMA_GRACE_MS);

    for (int rail; lacks_queue_pairs(dial) && (rail = choose_rail(dial)) >= 0;)
        greet_rail(dial, rail);
    if (LIST_EMPTY(&dial->greetings))
        conclude(dial);
    else if (dial->greeted && !evtimer_pending(dial->timer, NULL))
        event_add(dial->timer, &grace);
}

static void after_rdma(struct dial *dial, const struct greeting *greeting, struct link *link)
{
    if (link && hand_over(dial, link, greeting->rail)) {
        part_with_tcp(dial, true);
    } else {
        dial->on_rail[greeting->rail]--;
        dial->failed_rails |= 1U << greeting->rail;
    }
    if (!link && greeting->error.code == -EDQUOT)
        dial->on_rail_max = MIN(dial->on_rail_max, greeting->place);
    if (!link)
        fail_rail(dial, greeting->rail, &greeting->error);
    try_rdma(dial);
}

static void after_shm(struct dial *dial, const struct greeting *greeting, struct link *link)
{
    if (link && hand_over(dial, link, -1)) {
        part_with_tcp(dial, false);
        conclude(dial);
        return;
    }
    if (!link)
        rule_out(dial, TRANSPORT_SHM, greeting->error.text);
    try_rdma(dial);
}

static void take_offer(struct dial *dial, const struct transport_offer *offer)
{
    struct error fault;

    dial->offer = *offer;
    for (size_t i = 0; i < ARRAY_SIZE(preference); i++)
        if (!(offer->kinds & 1U << preference[i]))
            rule_out(dial, preference[i], "the worker's --transport leaves it out");
    if (*offer->rdma_absence) {
        error_set(&fault, -ENOTSUP, "the worker says: %s", offer->rdma_absence);
        rule_out(dial, TRANSPORT_RDMA, fault.text);
    } else if (is_put_off(dial, TRANSPORT_RDMA)) {
        rule_out(dial, TRANSPORT_RDMA, "nothing has been read yet");
    } else if (may_use(dial, TRANSPORT_RDMA) && !dial->is_mending) {
        rule_out(dial, TRANSPORT_RDMA, "it is still connecting");
    }
    if (may_use(dial, TRANSPORT_SHM) && !dial->is_mending) {
        if (greet(dial, TRANSPORT_SHM, (struct connect_request){.offer = &dial->offer}, &fault))
            return;
        rule_out(dial, TRANSPORT_SHM, fault.text);
    }
    try_rdma(dial);
}

static void try_next_address(struct dial *dial)
{
    for (; dial->address < dial->addresses.count; dial->address++) {
        const struct connect_request request = {.address = &dial->addresses.items[dial->address]};
        if (greet(dial, TRANSPORT_TCP, request, &dial->error))
            return;
    }
    error_wrap(&dial->error, "cannot reach it; check the address, and that the worker runs");
    finish(dial);
}

static void after_tcp(struct dial *dial, const struct greeting *greeting, struct link *link)
{
    if (link) {
        dial->greeted = link;
        take_offer(dial, &greeting->offer);
        return;
    }
    dial->error = greeting->error;
    if (dial->error.code == -EACCES || dial->error.code == -ENOSYS) {
        finish(dial); /* it was reached, and said no */
    } else {
        dial->address++;
        try_next_address(dial);
    }
}

static void on_greeted(struct greeting *greeting, struct link *link)
{
    struct dial *dial = greeting->owner;

    LIST_REMOVE(greeting, siblings);
    if (greeting->kind == TRANSPORT_TCP)
        after_tcp(dial, greeting, link);
    else if (greeting->kind == TRANSPORT_SHM)
        after_shm(dial, greeting, link);
    else
        after_rdma(dial, greeting, link);
    greeting_free(greeting);
}

/* It begins a dial, or ends RDMA's grace. */
static void on_timer(evutil_socket_t none, short what, void *arg)
{
    struct dial *dial = arg;

    if (dial->greeted)
        part_with_tcp(dial, true);
    else
        try_next_address(dial);
}

int dial_init(struct dial *dial, struct error *err)
{
    dial->on_rail_max = RDMA_QUEUE_PAIRS_MAX;
    dial->turn = (unsigned)(clock_now_ns() / 1000); /* so that mounts favour different rails */
    dial->timer = evtimer_new(loop_base(dial->loop), on_timer, dial);
    return dial->timer ? 0 : error_no_memory(err);
}

void dial_start(struct dial *dial, bool is_mending)
{
    dial->is_busy = true;
    dial->is_mending = is_mending;
    dial->has_linked = false;
    dial->address = 0;
    dial->failed_rails = 0;
    dial->turn++;
    event_active(dial->timer, 0, 0);
}

void dial_note_loss(struct dial *dial, int rail, const struct error *cause)
{
    if (rail >= 0) {
        dial->on_rail[rail]--;
        dial->failed_rails |= 1U << rail; /* or a dial under way could go round for ever */
        rule_out(dial, TRANSPORT_RDMA, cause->text);
    }
}

bool dial_lacks(const struct dial *dial, enum transport_kind stream)
{
    if (stream == TRANSPORT_SHM)
        return false;
    return (stream == TRANSPORT_AUTO && may_use(dial, TRANSPORT_TCP)) ||
           (lacks_queue_pairs(dial) && rdma_nics_exist());
}

void dial_destroy(struct dial *dial)
{
    for (struct greeting *greeting = LIST_FIRST(&dial->greetings), *next; greeting;
         greeting = next) {
        next = LIST_NEXT(greeting, siblings);
        greeting_free(greeting);
    }
    link_free(dial->greeted);
    if (dial->timer)
        event_free(dial->timer);
}
