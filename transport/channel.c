/* Keeps connections there for the calls on its waitlist to go by. */
#include "transport/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/failures.h"
#include "base/log.h"
#include "transport/dial.h"
#include "transport/waitlist.h"

#define SILENCE_DEFAULT_MS 5000
#define PATIENCE_DEFAULT_MS 20000
#define IDLE_TICK_MS 15000 /* a quarter of the silence after which a worker drops a mount */
#define REDIAL_FIRST_MS INT64_C(25)
#define REDIAL_MAX_MS INT64_C(1000)
#define SHUN_FIRST_MS INT64_C(1000)
#define SHUN_MAX_MS INT64_C(15000) /* less than calls wait for a cluster's last worker */
#define FORGIVEN_MS 60000
#define MEND_FIRST_MS 250
#define MEND_MAX_MS 30000
#define SENDS_MAX 8 /* a call that is there whenever the connection breaks may be the cause */
#define STOPPING "shutting down"

struct channel {
    struct service service;
    struct loop *loop;
    char *address;
    int64_t tick_ms;
    int64_t patience_ms;
    void (*changed)(void *owner, struct channel *channel);
    void *owner;

    pthread_mutex_t lock; /* over these two; it also makes "not stopped, so post" one step */
    bool stopped;
    struct channel_state state;

    /* The loop's own. */
    bool has_begun;
    struct dial dial;
    struct lanes lanes;
    struct waitlist waiting;
    struct pool_waiter waiter;
    struct event *ticker;
    bool dozing; /* nothing is awaited, so the next tick is a long way off */
    struct event *redialer;
    int64_t redial_ms;
    int64_t silent_ms;     /* when it last fell silent; 0 if never */
    int64_t shun_ms;       /* for how long after that it is left alone */
    int64_t lacking_ms;    /* since when it has had less than it could; else 0 */
    int64_t mend_ms;       /* when to ask for that again */
    int64_t lost_ms;       /* 0 until it has been */
    struct error trouble;  /* why there is no connection */
    struct latch *opening; /* of channel_open(), until the first dial is done */
};

static void pump(struct channel *channel)
{
    waitlist_send(&channel->waiting, &channel->lanes);
    if (!lanes_any(&channel->lanes) && clock_now_ms() - channel->lost_ms >= channel->patience_ms)
        waitlist_fail(&channel->waiting, -ENOTCONN, channel->trouble.text);
}

static void on_room(evutil_socket_t none, short what, void *channel)
{
    pump(channel);
}

static void schedule_tick(struct channel *channel, bool dozing)
{
    struct timeval delay = timeval_from_ms(dozing ? IDLE_TICK_MS : channel->tick_ms);

    channel->dozing = dozing;
    event_add(channel->ticker, &delay);
}

static void arrive(struct task *task)
{
    struct ticket *ticket = CONTAINER_OF(task, struct ticket, task);
    struct channel *channel = ticket->channel;

    waitlist_add(&channel->waiting, ticket);
    if (channel->dozing)
        schedule_tick(channel, false);
    pump(channel);
}

static void submit(struct service *service, struct call *call)
{
    struct channel *channel = CONTAINER_OF(service, struct channel, service);
    struct ticket *ticket = NULL;

    if (call->body_size > CALL_BODY_MAX || call->reply_limit > CALL_REPLY_MAX)
        error_set(&call->error, -EMSGSIZE, "the call is too large for a channel");
    else if (!(ticket = malloc(sizeof *ticket)))
        error_no_memory(&call->error);
    if (!ticket) {
        call_fail(call);
        return;
    }
    *ticket = (struct ticket){.task.run = arrive, .call = call, .channel = channel};
    pthread_mutex_lock(&channel->lock);
    bool stopped = channel->stopped;
    if (!stopped)
        loop_post(channel->loop, &ticket->task);
    pthread_mutex_unlock(&channel->lock);
    if (stopped)
        ticket_fail(ticket, -ECANCELED, STOPPING);
}

/* Its owner hears of every failed dial, but not of lanes that come and go behind one transport. */
static void publish_state(struct channel *channel)
{
    struct channel_state state = channel_state(channel);
    const struct channel_state before = state;

    state.up = lanes_any(&channel->lanes);
    state.queue_pairs = channel->lanes.rdma_count;
    state.trouble = channel->trouble;
    if (state.up) {
        state.kind = lanes_kind(&channel->lanes);
        state.background_calls = lanes_share(&channel->lanes, CALL_BACKGROUND);
        state.trouble.code = 0;
        dial_explain(&channel->dial, state.kind, state.reason, sizeof state.reason);
    }
    pthread_mutex_lock(&channel->lock);
    channel->state = state;
    pthread_mutex_unlock(&channel->lock);

    if (state.up && before.up && state.kind == before.kind)
        return;
    if (state.up && (before.up || channel->lost_ms))
        log_write(before.up && state.kind == TRANSPORT_TCP ? LOG_LEVEL_WARN : LOG_LEVEL_INFO,
                  "worker %s is %s over %s (%s)", channel->address, before.up ? "now" : "back,",
                  transport_names[state.kind], state.reason);
    if (channel->changed)
        channel->changed(channel->owner, channel);
}

static void redial_later(struct channel *channel)
{
    int64_t shunned_ms = MAX(channel->silent_ms + channel->shun_ms - clock_now_ms(), 0);
    /* The clock's low bits keep a cluster's mounts from coming back in step. */
    struct timeval delay = timeval_from_ms(shunned_ms + channel->redial_ms +
                                           clock_now_ns() / 1000 % channel->redial_ms);

    channel->redial_ms = MIN(2 * channel->redial_ms, REDIAL_MAX_MS);
    event_add(channel->redialer, &delay);
}

/* A path that passes a handshake but no block, as with a wrong MTU, would cost endless pauses. */
static void note_silence(struct channel *channel)
{
    int64_t now_ms = clock_now_ms();
    bool is_repeated = channel->silent_ms != 0 && now_ms - channel->silent_ms < FORGIVEN_MS;

    channel->shun_ms = is_repeated ? MIN(MAX(2 * channel->shun_ms, SHUN_FIRST_MS), SHUN_MAX_MS) : 0;
    channel->silent_ms = now_ms;
}

static void on_lost(struct lanes *lanes, struct lane_loss *loss)
{
    struct channel *channel = CONTAINER_OF(lanes, struct channel, lanes);

    channel->trouble = loss->cause;
    dial_note_loss(&channel->dial, loss->rail, &loss->cause);
    if (loss->had_served)
        channel->redial_ms = REDIAL_FIRST_MS;
    if (lanes_any(lanes)) {
        log_info("lost one %s link to worker %s: %s", transport_names[loss->kind], channel->address,
                 loss->cause.text);
        failures_note(&(struct failure){.op = "link",
                                        .path = channel->address,
                                        .code = loss->cause.code,
                                        .cause = loss->cause.text});
    } else {
        log_warn("lost worker %s: %s", channel->address, loss->cause.text);
        channel->lost_ms =
            clock_now_ms() - (loss->was_silent ? channel->tick_ms * LANE_SILENT_TICKS : 0);
        if (loss->was_silent)
            note_silence(channel);
        if (!channel->dial.is_busy)
            redial_later(channel);
    }
    publish_state(channel);
    /* One fault may pass a call through every lane. */
    waitlist_put_back(&channel->waiting, &loss->unanswered,
                      SENDS_MAX + dial_queue_pairs_wanted(&channel->dial), channel->trouble.text);
    pump(channel);
}

static void on_redial(evutil_socket_t none, short what, void *arg)
{
    struct channel *channel = arg;

    dial_start(&channel->dial, false);
}

/*
 * Asks for what a channel that is up lacks, after a quarter of the time for which it has lacked it.
 * This rides on the tick, so it wakes no idle process.
 */
static void mend(struct channel *channel)
{
    int64_t now_ms = clock_now_ms();

    if (channel->dial.is_busy)
        return;
    if (!lanes_any(&channel->lanes) ||
        !dial_lacks(&channel->dial, lanes_stream_kind(&channel->lanes))) {
        channel->lacking_ms = 0;
        return;
    }
    if (!channel->lacking_ms)
        channel->lacking_ms = channel->mend_ms = now_ms;
    if (now_ms < channel->mend_ms)
        return;
    uint64_t lacked_ms = (uint64_t)(now_ms - channel->lacking_ms);
    channel->mend_ms = now_ms + (int64_t)clamp(lacked_ms / 4, MEND_FIRST_MS, MEND_MAX_MS);
    dial_start(&channel->dial, true);
}

static void on_tick(evutil_socket_t none, short what, void *arg)
{
    struct channel *channel = arg;

    mend(channel);
    /* Each doze ends in a ping, and lasts again once that has been answered. */
    if (!channel->dozing && lanes_any(&channel->lanes) && lanes_are_idle(&channel->lanes) &&
        waitlist_is_empty(&channel->waiting)) {
        schedule_tick(channel, true);
        return;
    }
    schedule_tick(channel, false);
    lanes_tick(&channel->lanes, channel->tick_ms);
    pump(channel);
}

static int on_linked(struct dial *dial, struct link *link, int rail, struct error *err)
{
    struct channel *channel = CONTAINER_OF(dial, struct channel, dial);

    int rc = lanes_add(&channel->lanes, link, rail, err);
    if (rc == 0) {
        publish_state(channel);
        pump(channel);
    }
    return rc;
}

static void on_dialed(struct dial *dial)
{
    struct channel *channel = CONTAINER_OF(dial, struct channel, dial);
    struct latch *opening = channel->opening;
    bool connected = lanes_any(&channel->lanes);

    if (!connected && dial->error.code < 0)
        channel->trouble = dial->error;
    publish_state(channel);
    channel->opening = NULL;
    if (opening) {
        latch_open(opening);
        return;
    }
    if (!connected)
        redial_later(channel);
    pump(channel);
}

static void begin(void *arg)
{
    struct channel *channel = arg;
    struct event_base *base = loop_base(channel->loop);
    struct timeval tick = timeval_from_ms(channel->tick_ms);

    channel->waiter.wake = evtimer_new(base, on_room, channel);
    channel->redialer = evtimer_new(base, on_redial, channel);
    channel->ticker = evtimer_new(base, on_tick, channel);
    if (dial_init(&channel->dial, &channel->trouble) < 0 || !channel->waiter.wake ||
        !channel->redialer || !channel->ticker || event_add(channel->ticker, &tick) < 0) {
        error_no_memory(&channel->trouble);
        return;
    }
    channel->has_begun = true;
    dial_start(&channel->dial, false);
}

static struct channel *create(const struct channel_config *config)
{
    struct channel *channel = calloc(1, sizeof *channel);
    char *address = strdup(config->transport.address);

    if (!channel || !address) {
        free(channel);
        free(address);
        return NULL;
    }
    channel->service.submit = submit;
    channel->loop = config->loop;
    channel->address = address;
    channel->changed = config->changed;
    channel->owner = config->owner;
    channel->tick_ms =
        (config->silence_ms ? config->silence_ms : SILENCE_DEFAULT_MS) / LANE_SILENT_TICKS;
    channel->patience_ms = config->patience_ms ? config->patience_ms : PATIENCE_DEFAULT_MS;
    channel->redial_ms = REDIAL_FIRST_MS;
    channel->state.kind = TRANSPORT_TCP;
    channel->dial = (struct dial){.loop = config->loop,
                                  .pool = config->pool,
                                  .keys = config->transport.keys,
                                  .wanted = config->transport.kind,
                                  .rdma = rdma_settings_or_defaults(config->transport.rdma),
                                  .silence_ms = config->silence_ms,
                                  .linked = on_linked,
                                  .done = on_dialed};
    channel->lanes = (struct lanes){
        .loop = config->loop, .pool = config->pool, .waiter = &channel->waiter, .lost = on_lost};
    pthread_mutex_init(&channel->lock, NULL);
    waitlist_init(&channel->waiting);
    return channel;
}

static int start(const struct channel_config *config, const struct addresses *addresses,
                 struct latch *opening, struct channel **out, struct error *err)
{
    struct channel *channel = create(config);

    if (!channel)
        return error_no_memory(err);
    channel->dial.addresses = *addresses;
    channel->opening = opening;
    loop_call(channel->loop, begin, channel);
    if (!channel->has_begun) {
        channel_stop(channel);
        channel_free(channel);
        return error_no_memory(err);
    }
    *out = channel;
    return 0;
}

int channel_start(const struct channel_config *config, const struct addresses *addresses,
                  struct channel **out, struct error *err)
{
    return start(config, addresses, NULL, out, err);
}

int channel_open(const struct channel_config *config, struct channel **out, struct error *err)
{
    struct latch opening = LATCH_INIT;
    struct channel *channel = NULL;
    struct addresses addresses;

    if (address_resolve(config->transport.address, &addresses, err) == 0 &&
        start(config, &addresses, &opening, &channel, err) == 0) {
        latch_wait(&opening);
        struct channel_state state = channel_state(channel);
        if (state.up) {
            *out = channel;
            return 0;
        }
        *err = state.trouble;
        channel_stop(channel);
        channel_free(channel);
    }
    return error_wrap(err, "worker %s", config->transport.address);
}

static void wind_up(void *arg)
{
    struct channel *channel = arg;
    struct event *events[] = {channel->waiter.wake, channel->redialer, channel->ticker};

    dial_destroy(&channel->dial);
    if (lanes_any(&channel->lanes)) {
        lanes_close(&channel->lanes, &channel->waiting.queues[CALL_PROMPT]);
        channel->trouble.code = 0;
        publish_state(channel);
    }
    waitlist_fail(&channel->waiting, -ECANCELED, STOPPING);
    pool_stop_waiting(channel->dial.pool, &channel->waiter);
    for (size_t i = 0; i < ARRAY_SIZE(events); i++)
        if (events[i])
            event_free(events[i]);
}

void channel_stop(struct channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    bool was_stopped = channel->stopped;
    channel->stopped = true;
    pthread_mutex_unlock(&channel->lock);
    if (!was_stopped)
        loop_call(channel->loop, wind_up, channel);
}

static void free_on_loop(void *arg)
{
    struct channel *channel = arg;

    pthread_mutex_destroy(&channel->lock);
    free(channel->address);
    free(channel);
}

/* Behind the releases that are still on their way to the loop. */
void channel_free(struct channel *channel)
{
    loop_call(channel->loop, free_on_loop, channel);
}

struct service *channel_service(struct channel *channel)
{
    return &channel->service;
}

struct channel_state channel_state(struct channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    struct channel_state state = channel->state;
    pthread_mutex_unlock(&channel->lock);
    return state;
}
