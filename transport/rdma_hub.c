#include "transport/rdma_hub.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/timing.h"
#include "transport/rdma_device.h"

#define NEWS_PER_TURN 16 /* accepting is slow, and a crowd must not starve those being served */
#define RINGS_PER_TURN 64

/* A device's completion channel. */
struct rdma_bell {
    LIST_ENTRY(rdma_bell) siblings;
    struct rdma_hub *hub;
    struct ibv_comp_channel *channel;
    struct event *rung;
    unsigned pollers;
};

struct rdma_hub {
    struct loop *loop;
    unsigned holds;
    struct rdma_event_channel *channel;
    struct event *news;
    LIST_HEAD(, rdma_bell) bells;
    TAILQ_HEAD(, rdma_poller) hot;
    struct event *next_turn;
};

/* A loop is a thread. */
static _Thread_local struct rdma_hub *current;

static bool take_news(struct rdma_hub *hub)
{
    struct rdma_cm_event *event;

    if (rdma_get_cm_event(hub->channel, &event) < 0)
        return false;
    struct rdma_endpoint *endpoint = (event->listen_id ? event->listen_id : event->id)->context;
    struct rdma_news news = {.type = event->event, .status = event->status, .id = event->id};
    if (event->param.conn.private_data) {
        news.data_size = event->param.conn.private_data_len;
        memcpy(news.data, event->param.conn.private_data, news.data_size);
    }
    rdma_ack_cm_event(event);
    endpoint->heard(endpoint, &news);
    return true;
}

static void on_news(evutil_socket_t fd, short what, void *arg)
{
    struct rdma_hub *hub = arg;

    hub->holds++;
    for (int i = 0; i < NEWS_PER_TURN && take_news(hub); i++)
        continue;
    rdma_hub_release(hub);
}

/* A timer that is due, unlike an active event, lets the loop look at its descriptors first. */
static void poll_next_turn(struct rdma_hub *hub)
{
    event_add(hub->next_turn, &(struct timeval){0});
}

static void heat(struct rdma_poller *poller)
{
    poller->worked_ns = clock_now_ns();
    if (!poller->hot)
        TAILQ_INSERT_TAIL(&poller->bell->hub->hot, poller, turn);
    poller->hot = true;
}

static void cool(struct rdma_poller *poller)
{
    if (poller->hot)
        TAILQ_REMOVE(&poller->bell->hub->hot, poller, turn);
    poller->hot = false;
}

static void visit(struct rdma_poller *poller, int64_t now_ns)
{
    if (poller->poll(poller))
        poller->worked_ns = now_ns = clock_now_ns();
    if (now_ns - poller->worked_ns < poller->spin_ns)
        return;
    if (poller->sleeps)
        tally(poller->sleeps, 1);
    /* Polled once more after arming, so that nothing can complete unseen in between. */
    if (ibv_req_notify_cq(poller->cq, 0) != 0)
        poller->broke(poller);
    if (!poller->poll(poller))
        cool(poller);
}

static void on_turn(evutil_socket_t none, short what, void *arg)
{
    struct rdma_hub *hub = arg;
    int64_t now_ns = clock_now_ns();

    for (struct rdma_poller *poller = TAILQ_FIRST(&hub->hot), *next; poller; poller = next) {
        next = TAILQ_NEXT(poller, turn);
        visit(poller, now_ns);
    }
    if (!TAILQ_EMPTY(&hub->hot))
        poll_next_turn(hub);
}

static void on_rung(evutil_socket_t fd, short what, void *arg)
{
    struct rdma_bell *bell = arg;
    struct ibv_cq *cq;
    void *poller;

    /* A lone queue rings once, and asking again would only cost a system call. */
    for (unsigned i = 0; i < MIN(bell->pollers, RINGS_PER_TURN); i++) {
        if (ibv_get_cq_event(bell->channel, &cq, &poller) < 0) {
            if (errno != EAGAIN) /* the device is lost, and its tenants are being told */
                event_del(bell->rung);
            break;
        }
        ibv_ack_cq_events(cq, 1);
        heat(poller);
    }
    on_turn(-1, 0, bell->hub);
}

int rdma_hub_hold(struct loop *loop, struct rdma_hub **out, struct error *err)
{
    if (current) {
        current->holds++;
        *out = current;
        return 0;
    }
    struct rdma_hub *hub = calloc(1, sizeof *hub);
    if (!hub)
        return error_no_memory(err);
    hub->loop = loop;
    hub->holds = 1;
    TAILQ_INIT(&hub->hot);
    int rc = rdma_open_channel(&hub->channel, err);
    if (rc == 0) {
        hub->news = rdma_watch(loop, hub->channel->fd, on_news, hub);
        hub->next_turn = evtimer_new(loop_base(loop), on_turn, hub);
        rc = hub->news && hub->next_turn ? 0 : error_no_memory(err);
    }
    if (rc < 0)
        rdma_hub_release(hub);
    else
        *out = current = hub;
    return rc;
}

void rdma_hub_release(struct rdma_hub *hub)
{
    if (!hub || --hub->holds > 0)
        return;
    if (hub->next_turn)
        event_free(hub->next_turn);
    if (hub->news)
        event_free(hub->news);
    if (hub->channel)
        rdma_destroy_event_channel(hub->channel);
    free(hub);
    current = NULL;
}

int rdma_hub_create_id(struct rdma_hub *hub, struct rdma_endpoint *endpoint,
                       struct rdma_cm_id **out, struct error *err)
{
    if (rdma_create_id(hub->channel, out, endpoint, RDMA_PS_TCP) < 0)
        return error_sys(err, -errno, "cannot make an RDMA endpoint");
    return 0;
}

/* NULL, with `errno`, on failure. */
static struct rdma_bell *find_or_add_bell(struct rdma_hub *hub, struct ibv_context *device)
{
    struct rdma_bell *bell;

    LIST_FOREACH(bell, &hub->bells, siblings)
        if (bell->channel->context == device)
            return bell;
    bell = calloc(1, sizeof *bell);
    if (!bell)
        return NULL;
    bell->hub = hub;
    bell->channel = ibv_create_comp_channel(device);
    if (bell->channel)
        bell->rung = rdma_watch(hub->loop, bell->channel->fd, on_rung, bell);
    if (bell->rung) {
        LIST_INSERT_HEAD(&hub->bells, bell, siblings);
        return bell;
    }
    if (bell->channel)
        ibv_destroy_comp_channel(bell->channel);
    free(bell);
    return NULL;
}

bool rdma_poller_start(struct rdma_poller *poller, struct rdma_hub *hub, struct ibv_context *device,
                       uint32_t entries)
{
    int vector = gettid() % MAX(device->num_comp_vectors, 1); /* loops take different interrupts */

    poller->bell = find_or_add_bell(hub, device);
    if (!poller->bell)
        return false;
    poller->bell->pollers++;
    poller->cq = ibv_create_cq(device, (int)entries, poller, poller->bell->channel, vector);
    if (!poller->cq)
        return false;
    heat(poller); /* it is armed when it cools */
    poll_next_turn(hub);
    return true;
}

void rdma_poller_expect(struct rdma_poller *poller)
{
    if (poller->spin_ns == 0)
        return;
    if (!poller->hot)
        poll_next_turn(poller->bell->hub);
    heat(poller);
}

void rdma_poller_stop(struct rdma_poller *poller)
{
    struct rdma_bell *bell = poller->bell;

    if (!bell)
        return;
    cool(poller);
    if (poller->cq)
        ibv_destroy_cq(poller->cq); /* with its events that have not been read */
    if (--bell->pollers > 0)
        return;
    LIST_REMOVE(bell, siblings);
    event_free(bell->rung);
    ibv_destroy_comp_channel(bell->channel);
    free(bell);
}
