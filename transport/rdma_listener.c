/*
 * A worker's RDMA listener. It has a rail for each NIC: an id that listens at its address, and the
 * arena as registered with its device. A rail keeps its place in the offer while it is down, so
 * that mounts know what to ask for again.
 *
 * Nothing announces that a device has come back, so the NICs are surveyed when a mount calls. An
 * idle worker never wakes for it. Registering takes seconds, so after the start a thread does it.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "transport/rdma.h"
#include "transport/rdma_device.h"
#include "transport/rdma_nics.h"

#define BACKLOG 1024
#define SURVEY_AILING_MS 200
#define SURVEY_SOUND_MS 10000
#define REGISTER_AGAIN_MS 60000

struct rail {
    struct rdma_endpoint endpoint;
    struct rdma_listener *listener;
    struct rdma_nic nic; /* with the port that was bound */
    struct rdma_cm_id *id;
    struct rdma_tenant tenant;
    struct rdma_arena *arena;
    bool port_is_active;
    bool is_lost; /* it is to be closed */
    int64_t register_after_ms;
};

/* The thread has this to itself from its start until it activates `finished`. */
struct registrar {
    struct rail *rail; /* NULL while there is no thread */
    pthread_t thread;
    struct event *finished;
    _Atomic bool abandoned;
    struct rdma_memory *memory;
    struct error error;
};

struct rdma_listener {
    struct listener listener;
    struct listen_request request;
    struct rdma_hub *hub;
    struct rail rails[RAILS_MAX];
    unsigned rail_count;
    struct registrar registrar;
    int64_t survey_after_ms;
    struct error trouble; /* the latest reason for a rail to be down */
};

static bool is_up(const struct rail *rail)
{
    return rail->arena && rail->port_is_active && !rail->is_lost;
}

static void dispose_of(struct task *task)
{
    struct rdma_arena *arena = CONTAINER_OF(task, struct rdma_arena, disposal);

    rdma_memory_free(arena->memory);
    free(arena);
}

void rdma_arena_release(struct rdma_arena *arena)
{
    if (!arena || --arena->holds > 0)
        return;
    arena->disposal.run = dispose_of;
    /* Unpinning is slow too, and mounts that have just turned to TCP must not wait for it. */
    if (arena->is_lost)
        rdma_device_clean_up(&arena->disposal);
    else
        dispose_of(&arena->disposal);
}

static void close_rail(struct rail *rail)
{
    rdma_arena_release(rail->arena);
    if (rail->id)
        rdma_destroy_id(rail->id);
    rdma_device_leave(&rail->tenant);
    *rail = (struct rail){.listener = rail->listener, .nic = rail->nic};
}

static void lose_rail(struct rail *rail)
{
    struct rdma_listener *listener = rail->listener;

    error_set(&listener->trouble, -ENODEV, "its device %s is gone", rail->id->verbs->device->name);
    listener->survey_after_ms = 0;
    rail->is_lost = true;
    if (rail->arena)
        rail->arena->is_lost = true;
    if (listener->registrar.rail == rail)
        listener->registrar.abandoned = true;
    else
        close_rail(rail);
}

static void on_alarm(evutil_socket_t none, short what, void *arg)
{
    struct rail *rail = arg;

    rail->listener->survey_after_ms = 0;
    if (rail->tenant.trouble == -ENODEV)
        lose_rail(rail);
}

static void on_news(struct rdma_endpoint *endpoint, const struct rdma_news *news)
{
    struct rail *rail = CONTAINER_OF(endpoint, struct rail, endpoint);

    if (news->type == RDMA_CM_EVENT_CONNECT_REQUEST)
        rdma_answer(&rail->listener->request, rail->arena, news);
    else if (news->type == RDMA_CM_EVENT_DEVICE_REMOVAL)
        lose_rail(rail);
    else if (news->type == RDMA_CM_EVENT_ADDR_CHANGE)
        rail->listener->survey_after_ms = 0;
    else
        log_info("the RDMA listener got %s", rdma_event_str(news->type));
}

/* The TCP port's number if it is free. iWARP shares TCP's ports, so there it never is. */
static int bind_rail(struct rail *rail, struct error *err)
{
    const struct rdma_listener *listener = rail->listener;
    const uint16_t ports[] = {address_port(&listener->request.address), 0};
    union address address;
    int code = 0;

    rail->endpoint.heard = on_news;
    for (size_t i = 0; i < ARRAY_SIZE(ports); i++) {
        address = address_with_port(&rail->nic.address, ports[i]);
        int rc = rdma_hub_create_id(listener->hub, &rail->endpoint, &rail->id, err);
        if (rc < 0)
            return rc;
        errno = ENODEV;
        if (rdma_bind_addr(rail->id, &address.any) == 0 && rail->id->verbs &&
            rdma_listen(rail->id, BACKLOG) == 0) {
            rail->nic.address = address_with_port(&address, ntohs(rdma_get_src_port(rail->id)));
            return 0;
        }
        code = errno;
        rdma_destroy_id(rail->id);
        rail->id = NULL;
    }
    address = address_with_port(&address, ports[0]);
    if (code == ENODEV || code == EADDRNOTAVAIL || code == ENOENT)
        return error_set(err, -ENODEV,
                         "no RDMA device has the address %s; listen on one that does, or give "
                         "--rdma-nics",
                         address_format(&address).text);
    return error_sys(err, -code, "cannot listen for RDMA");
}

static void open_rail(struct rail *rail, const struct rdma_nic *nic)
{
    struct rdma_listener *listener = rail->listener;
    struct loop *loop = listener->request.loop;
    struct error *err = &listener->trouble;

    rail->nic = *nic;
    if ((!listener->hub && rdma_hub_hold(loop, &listener->hub, err) < 0) ||
        bind_rail(rail, err) < 0 ||
        rdma_device_enter(&rail->tenant, rail->id, loop, on_alarm, rail, err) < 0)
        close_rail(rail);
}

/* An id stays with its device and port, but the address may move, as when a bond fails over. */
static bool has_moved(struct rail *rail)
{
    union address address = address_with_port(&rail->nic.address, 0);
    struct rdma_cm_id *probe;
    struct error ignored;

    if (rdma_hub_create_id(rail->listener->hub, &rail->endpoint, &probe, &ignored) < 0)
        return false;
    bool moved = rdma_bind_addr(probe, &address.any) == 0 && probe->verbs &&
                 (probe->verbs != rail->id->verbs || probe->port_num != rail->id->port_num);
    rdma_destroy_id(probe);
    return moved;
}

static void take_nic(struct rdma_listener *listener, const struct rdma_nic *nic)
{
    struct rail *rail = listener->rails;

    while (rail < listener->rails + listener->rail_count &&
           strcmp(rail->nic.interface, nic->interface) != 0 &&
           !address_same_host(&rail->nic.address, &nic->address))
        rail++;
    if (rail == listener->rails + RAILS_MAX || rail == listener->registrar.rail)
        return;
    if (rail == listener->rails + listener->rail_count)
        listener->rails[listener->rail_count++].listener = listener;
    if (rail->id && (!address_same_host(&rail->nic.address, &nic->address) || has_moved(rail)))
        lose_rail(rail);
    if (!rail->id)
        open_rail(rail, nic);
}

static void check_port(struct rail *rail)
{
    rail->port_is_active = rdma_port_is_active(rail->id);
    if (!rail->port_is_active)
        error_set(&rail->listener->trouble, -ENETDOWN,
                  "port %u of %s is not active; see ibv_devinfo", rail->id->port_num,
                  rail->id->verbs->device->name);
}

static void survey(struct rdma_listener *listener)
{
    const struct listen_request *request = &listener->request;
    struct rdma_nics nics;

    rdma_nics_for_listener(request->rdma->nics, &request->address, &nics);
    if (nics.count == 0 && !rdma_nics_exist())
        rdma_no_device(&listener->trouble);
    else if (nics.count == 0 && request->rdma->nics)
        error_set(&listener->trouble, -ENODEV,
                  "--rdma-nics %.100s names no RDMA NIC that has an address", request->rdma->nics);
    else if (nics.count == 0)
        error_set(&listener->trouble, -ENODEV,
                  "no RDMA device has the address %s; listen on one that does, or give --rdma-nics",
                  address_format(&request->address).text);
    for (unsigned i = 0; i < nics.count; i++)
        take_nic(listener, &nics.items[i]);
    for (unsigned i = 0; i < listener->rail_count; i++)
        if (listener->rails[i].id)
            check_port(&listener->rails[i]);
}

/* Rails on one device share a registration. NULL if none needs a new one. */
static struct rail *next_to_register(struct rdma_listener *listener)
{
    struct rail *end = listener->rails + listener->rail_count;

    for (struct rail *rail = listener->rails; rail < end; rail++) {
        if (rail->arena || !rail->port_is_active)
            continue;
        for (const struct rail *other = listener->rails; other < end && !rail->arena; other++)
            if (other->arena && other->id->verbs == rail->id->verbs)
                rail->arena = other->arena;
        if (rail->arena)
            rail->arena->holds++;
        else if (clock_now_ms() >= rail->register_after_ms)
            return rail;
    }
    return NULL;
}

static void register_arena(struct rdma_listener *listener)
{
    struct registrar *registrar = &listener->registrar;
    const struct rdma_memory_request request = {.device = registrar->rail->id->verbs,
                                                .limits = &registrar->rail->tenant.limits,
                                                .settings = listener->request.rdma,
                                                .span = *listener->request.arena,
                                                .abandoned = &registrar->abandoned};

    registrar->memory = NULL;
    rdma_memory_register(&request, &registrar->memory, &registrar->error);
}

static void take_registration(struct rdma_listener *listener)
{
    struct registrar *registrar = &listener->registrar;
    struct rail *rail = registrar->rail;
    struct rdma_memory *memory = registrar->memory;
    const char *device = rail->id->verbs->device->name;

    registrar->rail = NULL;
    registrar->memory = NULL;
    registrar->abandoned = false;
    rail->arena = memory && !rail->is_lost ? malloc(sizeof *rail->arena) : NULL;
    if (rail->arena) {
        *rail->arena = (struct rdma_arena){.memory = memory, .holds = 1};
        log_write(listener->request.rdma->experiment.evidence ? LOG_LEVEL_DEBUG : LOG_LEVEL_INFO,
                  "registered the cache with %s for %s: %s, chunks %zu of up to %s", device,
                  address_format(&rail->nic.address).text,
                  memory->on_demand ? "paged on demand" : "pinned", memory->chunk_count,
                  units_size(memory->chunk_bytes).text);
        return;
    }
    if (memory)
        error_no_memory(&registrar->error);
    rdma_memory_free(memory);
    if (rail->is_lost) {
        close_rail(rail);
        return;
    }
    listener->trouble = registrar->error;
    rail->register_after_ms = clock_now_ms() + REGISTER_AGAIN_MS;
}

static void *run_registrar(void *arg)
{
    struct rdma_listener *listener = arg;

    register_arena(listener);
    event_active(listener->registrar.finished, 0, 0);
    return NULL;
}

static void register_in_background(struct rdma_listener *listener)
{
    struct registrar *registrar = &listener->registrar;

    if (registrar->rail || !(registrar->rail = next_to_register(listener)))
        return;
    error_set(&listener->trouble, -EAGAIN, "it is registering its cache with %s",
              registrar->rail->id->verbs->device->name);
    if (thread_start(&registrar->thread, "warmfs-register", run_registrar, listener,
                     &registrar->error) < 0)
        take_registration(listener);
}

static void on_registered(evutil_socket_t none, short what, void *arg)
{
    struct rdma_listener *listener = arg;

    pthread_join(listener->registrar.thread, NULL);
    if (!listener->registrar.memory && !listener->registrar.abandoned)
        log_warn("an RDMA NIC stays unused: %s", listener->registrar.error.text);
    take_registration(listener);
    register_in_background(listener);
}

/* Returns how many rails are up. */
static unsigned describe(const struct rdma_listener *listener, struct transport_offer *offer)
{
    unsigned up = 0;

    offer->rail_count = (uint8_t)listener->rail_count;
    for (unsigned i = 0; i < listener->rail_count; i++) {
        const struct rail *rail = &listener->rails[i];
        offer->rails[i] = (struct rail_offer){rail->nic.address, is_up(rail)};
        up += is_up(rail);
    }
    (void)snprintf(offer->rdma_absence, sizeof offer->rdma_absence, "%.250s",
                   up > 0 ? "" : listener->trouble.text);
    return up;
}

static void refresh_offer(struct listener *base, struct transport_offer *offer)
{
    struct rdma_listener *listener = CONTAINER_OF(base, struct rdma_listener, listener);
    bool is_due = clock_now_ms() >= listener->survey_after_ms;

    if (is_due) {
        survey(listener);
        register_in_background(listener);
    }
    unsigned up = describe(listener, offer);
    if (is_due)
        listener->survey_after_ms =
            clock_now_ms() +
            (up > 0 && up == listener->rail_count ? SURVEY_SOUND_MS : SURVEY_AILING_MS);
}

static void close_listener(struct listener *base)
{
    struct rdma_listener *listener = CONTAINER_OF(base, struct rdma_listener, listener);
    struct registrar *registrar = &listener->registrar;

    if (registrar->rail) {
        registrar->abandoned = true;
        pthread_join(registrar->thread, NULL);
        rdma_memory_free(registrar->memory);
    }
    if (registrar->finished)
        event_free(registrar->finished);
    for (unsigned i = 0; i < listener->rail_count; i++)
        close_rail(&listener->rails[i]);
    rdma_hub_release(listener->hub);
    free(listener);
}

static int open_rails(struct rdma_listener *listener, struct transport_offer *offer,
                      struct error *err)
{
    survey(listener);
    while ((listener->registrar.rail = next_to_register(listener))) {
        register_arena(listener);
        take_registration(listener);
    }
    unsigned up = describe(listener, offer);
    if (up > 0 && up < listener->rail_count)
        log_warn("only %u of %u RDMA NICs serve: %s", up, listener->rail_count,
                 listener->trouble.text);
    /* A device or a port may yet come up, but a memlock limit will not. */
    if (up > 0 || (!listener->request.required && listener->trouble.code != -ENOMEM))
        return 0;
    offer->rail_count = 0;
    *err = listener->trouble;
    return err->code;
}

int rdma_start_listener(struct listen_request *request, struct listener **out, struct error *err)
{
    /* Registering would commit the whole cache, for mounts that do better with shm. */
    if (!request->required && !request->rdma->nics && address_is_loopback(&request->address))
        return rdma_nics_exist() ? error_set(err, -ENODEV, "it listens on a loopback address")
                                 : rdma_no_device(err);

    struct rdma_listener *listener = calloc(1, sizeof *listener);
    if (!listener)
        return error_no_memory(err);
    listener->listener = (struct listener){.close = close_listener, .refresh = refresh_offer};
    listener->request = *request;
    listener->registrar.finished = evtimer_new(loop_base(request->loop), on_registered, listener);
    int rc = listener->registrar.finished ? open_rails(listener, &request->offer, err)
                                          : error_no_memory(err);
    if (rc < 0)
        close_listener(&listener->listener);
    else
        *out = &listener->listener;
    return rc;
}
