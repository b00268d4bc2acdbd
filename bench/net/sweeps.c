#include "bench/net/sweeps.h"

#include "base/units.h"

const struct sweep_info sweep_infos[SWEEPS] = {
    [SWEEP_PAIRS] = {"pairs", "link", "Each link, from one sender to one reader"},
    [SWEEP_MANY] = {"many", "pattern", "Many to one, and one to many"},
    [SWEEP_TRANSPORT] = {"transport", "transport", "The transports side by side"},
    [SWEEP_SIZE] = {"size", "message bytes", "Bandwidth by message size"},
    [SWEEP_LATENCY] = {"latency", "message bytes", "Latency by message size, one at a time",
                       .is_probe = true},
    [SWEEP_DEPTH] = {"depth", "messages under way", "Messages under way from each worker"},
    [SWEEP_QUEUE_PAIRS] = {"queue-pairs", "queue pairs", "Queue pairs to each worker", true},
    [SWEEP_DELIVERY] = {"delivery", "verb", "RDMA Write against Send", true},
    [SWEEP_POLLING] = {"polling", "completions", "Polling against events, at both ends", true,
                       true},
    [SWEEP_REGISTRATION] = {"registration", "registered", "When the worker registers its memory",
                            true},
    [SWEEP_INLINE] = {"inline", "inline bytes", "Inline size, at both ends", true, true},
    [SWEEP_PAGING] = {"paging", "memory", "Pinned against paged on demand, at both ends", true},
    [SWEEP_TOS] = {"tos", "traffic class", "Traffic class; 0 is the system's", true},
    [SWEEP_LOAD] = {"load", "background", "Latency when idle, and beside a bulk reader",
                    .is_probe = true},
};

struct point sweep_base(const struct net_settings *settings, enum sweep sweep,
                        enum transport_kind kind)
{
    bool is_probe = sweep_infos[sweep].is_probe;

    return (struct point){.sweep = sweep,
                          .x = -1,
                          .kind = kind,
                          .message_bytes =
                              is_probe ? settings->probe_bytes : settings->message_bytes,
                          .depth = is_probe ? 1 : (unsigned)settings->depth,
                          .is_loaded = settings->background,
                          .rdma = settings->rdma};
}

static struct point *add_variant(struct points *points, const struct point *base, const char *label)
{
    struct point *point = &points->items[points->count++];

    *point = *base;
    (void)snprintf(point->label, sizeof point->label, "%s", label);
    return point;
}

/* `flag` is the warmfs flag that takes the value, or NULL. */
static struct point *add_value(struct points *points, const struct point *base, uint64_t value,
                               const char *flag)
{
    struct point *point = add_variant(points, base, "");

    point->x = (int64_t)value;
    (void)snprintf(point->label, sizeof point->label, "%ju", (uintmax_t)value);
    if (flag)
        (void)snprintf(point->flag, sizeof point->flag, "--%s %ju", flag, (uintmax_t)value);
    return point;
}

static struct point *add_choice(struct points *points, const struct point *base, const char *flag,
                                const char *choice, bool is_control)
{
    struct point *point = add_variant(points, base, choice);

    (void)snprintf(point->flag, sizeof point->flag, "--%s %s", flag, choice);
    point->is_control = is_control;
    return point;
}

static void vary_size(struct points *points, const struct point *base, const struct values *sizes)
{
    for (size_t i = 0; i < sizes->count; i++) {
        uint64_t size = sizes->items[i];
        struct point *point = add_value(points, base, size, NULL);

        point->message_bytes = size;
        /* Names must differ, so only a size that comes out whole is shortened. */
        if (size < KIB || size % (size < MIB ? KIB : MIB) == 0)
            (void)snprintf(point->label, sizeof point->label, "%s", units_size(size).text);
    }
}

/*
 * Readers choose the depth. The flag only lifts the ceiling, so it counts only above that, and it
 * holds for each of a mount's queue pairs.
 */
static void vary_depth(struct points *points, const struct point *base, const struct values *depths,
                       unsigned queue_pairs)
{
    uint64_t ceiling = base->rdma.queue_depth * queue_pairs;

    for (size_t i = 0; i < depths->count; i++) {
        uint64_t depth = depths->items[i];
        struct point *point = add_value(points, base, depth, NULL);

        point->depth = (unsigned)depth;
        point->is_control = base->kind == TRANSPORT_RDMA && depth == ceiling;
        if (base->kind == TRANSPORT_RDMA && depth > ceiling) {
            point->rdma.queue_depth = (depth - 1) / queue_pairs + 1;
            (void)snprintf(point->flag, sizeof point->flag, "--rdma-queue-depth %ju",
                           (uintmax_t)point->rdma.queue_depth);
        }
    }
}

/* Every point is deep enough to keep the widest busy. */
static void vary_queue_pairs(struct points *points, const struct point *base,
                             const struct values *counts, unsigned usual)
{
    for (size_t i = 0; i < counts->count; i++) {
        uint64_t count = counts->items[i];
        struct point *point = add_value(points, base, count,
                                        count <= RDMA_QUEUE_PAIRS_MAX ? "rdma-queue-pairs" : NULL);

        point->queue_pairs = (unsigned)count;
        point->depth = (unsigned)MAX(base->depth, counts->items[counts->count - 1]);
        point->is_control = count == usual;
    }
}

/* The base's own value is measured too, even if it is not listed. */
static void vary_setting(struct points *points, const struct point *base,
                         const struct values *values, const char *flag)
{
    size_t offset = options_find(rdma_options, flag)->offset;
    uint64_t own = *(const uint64_t *)(const void *)((const char *)&base->rdma + offset);
    bool has_own = false;

    for (size_t i = 0; i < values->count || !has_own;) {
        uint64_t value =
            i < values->count && (has_own || values->items[i] <= own) ? values->items[i++] : own;
        struct point *point = add_value(points, base, value, flag);

        *(uint64_t *)(void *)((char *)&point->rdma + offset) = value;
        point->is_control = value == own;
        has_own |= value == own;
    }
}

static void vary_polling(struct points *points, const struct point *base)
{
    const char *const *names = options_find(rdma_options, "rdma-poll")->choices;

    for (unsigned mode = 0; names[mode]; mode++)
        add_choice(points, base, "rdma-poll", names[mode], mode == base->rdma.polling)
            ->rdma.polling = mode;
}

static void vary_paging(struct points *points, const struct point *base)
{
    bool is_on = base->rdma.paging == RDMA_PAGING_ON;

    add_choice(points, base, "rdma-on-demand", "off", !is_on)->rdma.paging = RDMA_PAGING_OFF;
    add_choice(points, base, "rdma-on-demand", "on", is_on)->rdma.paging = RDMA_PAGING_ON;
}

void sweep_points(const struct net_settings *settings, enum sweep sweep, enum transport_kind kind,
                  unsigned usual_queue_pairs, struct points *out)
{
    const struct point base = sweep_base(settings, sweep, kind);

    out->count = 0;
    if (sweep_infos[sweep].is_rdma_only && kind != TRANSPORT_RDMA)
        return;
    switch (sweep) {
    case SWEEP_TRANSPORT: /* shm reaches only this host's workers, so it is no choice to advise */
        if (kind == TRANSPORT_SHM)
            add_variant(out, &base, transport_names[kind]);
        else
            add_choice(out, &base, "transport", transport_names[kind], kind == TRANSPORT_RDMA);
        break;
    case SWEEP_SIZE:
    case SWEEP_LATENCY:
        vary_size(out, &base, &settings->sizes);
        break;
    case SWEEP_DEPTH:
        vary_depth(out, &base, &settings->depths, MAX(usual_queue_pairs, 1U));
        break;
    case SWEEP_QUEUE_PAIRS:
        vary_queue_pairs(out, &base, &settings->queue_pairs, usual_queue_pairs);
        break;
    case SWEEP_DELIVERY:
        add_variant(out, &base, "write");
        add_variant(out, &base, "send")->rdma.experiment.sends_replies = true;
        break;
    case SWEEP_POLLING:
        vary_polling(out, &base);
        break;
    case SWEEP_REGISTRATION:
        add_variant(out, &base, "once");
        add_variant(out, &base, "per request")->rdma.experiment.registers_each = true;
        break;
    case SWEEP_INLINE:
        vary_setting(out, &base, &settings->inlines, "rdma-inline");
        break;
    case SWEEP_PAGING:
        vary_paging(out, &base);
        break;
    case SWEEP_TOS:
        vary_setting(out, &base, &settings->classes, "rdma-tos");
        break;
    case SWEEP_LOAD:
        add_variant(out, &base, "idle")->is_loaded = false;
        add_variant(out, &base, "loaded")->is_loaded = true;
        break;
    case SWEEP_PAIRS:
    case SWEEP_MANY:
    case SWEEPS:
        break;
    }
}

bool point_is_unvaried(const struct net_settings *settings, const struct point *point)
{
    const struct point base = sweep_base(settings, point->sweep, point->kind);
    const struct rdma_settings *rdma = &point->rdma;

    return point->sweep > SWEEP_MANY && point->message_bytes == base.message_bytes &&
           point->depth == base.depth && point->queue_pairs == 0 &&
           point->is_loaded == base.is_loaded && rdma->queue_depth == base.rdma.queue_depth &&
           !rdma->experiment.sends_replies && !rdma->experiment.registers_each &&
           (point->is_control || point->sweep < SWEEP_QUEUE_PAIRS || !*point->flag);
}
