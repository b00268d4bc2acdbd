/* What the workers' metrics tell of each, and of how they differ. Nothing here asks anybody. */
#include <stdlib.h>
#include <string.h>

#include "cli/doctor_nic.h"
#include "cli/doctor_worker.h"
#include "cli/json_fields.h"

#define VALUES_MAX 16 /* different ones, of one trait on one worker */
#define ON_ITS_HOST "run warmfs doctor on the worker's host"

/* Goes through the series of one metric. */
struct cursor {
    const json_t *all;
    const char *name;
    size_t next;
    const json_t *series;
};

static struct cursor cursor_over(const json_t *metrics, const char *name)
{
    return (struct cursor){json_object_get(metrics, "series"), name};
}

static bool advance(struct cursor *cursor)
{
    while ((cursor->series = json_array_get(cursor->all, cursor->next++)))
        if (strcmp(text_at(cursor->series, "name"), cursor->name) == 0)
            return true;
    return false;
}

static const char *label(const struct cursor *cursor, const char *name)
{
    return text_at(json_object_get(cursor->series, "labels"), name);
}

static double value(const struct cursor *cursor)
{
    return number_at(cursor->series, "value");
}

static struct phrase describe(const struct cursor *cursor, enum trait trait)
{
    switch (trait) {
    case TRAIT_RELEASE:
        return phrase("%s", label(cursor, "version"));
    case TRAIT_DRIVERS:
        return phrase("%s %s", label(cursor, "driver"), label(cursor, "driver_version"));
    case TRAIT_FIRMWARE:
        return phrase("%s", label(cursor, "firmware"));
    default:
        return phrase("%g Gb/s", value(cursor) * 8 / 1e9);
    }
}

static int compare_phrases(const void *one, const void *other)
{
    return strcmp(((const struct phrase *)one)->text, ((const struct phrase *)other)->text);
}

/* A sorted set, since hosts that are alike may still name their devices differently. */
static struct phrase read_trait(const json_t *metrics, enum trait trait)
{
    static const char *const names[TRAITS] = {"warmfs_build_info", "warmfs_rdma_device_info",
                                              "warmfs_rdma_device_info",
                                              "warmfs_rdma_port_rate_bytes_per_second"};
    struct phrase values[VALUES_MAX], list = {""};
    size_t count = 0;

    for (struct cursor at = cursor_over(metrics, names[trait]);
         count < VALUES_MAX && advance(&at);) {
        values[count] = describe(&at, trait);
        const char *text = values[count].text;
        if (text[strspn(text, " ")] &&
            !bsearch(&values[count], values, count, sizeof *values, compare_phrases))
            qsort(values, ++count, sizeof *values, compare_phrases);
    }
    for (size_t i = 0; i < count; i++)
        phrase_add(&list, "%s", values[i].text);
    return list;
}

void visit_note_traits(struct visit *visit, const json_t *metrics)
{
    struct cursor devices = cursor_over(metrics, "warmfs_rdma_device_info");

    visit->has_rdma = advance(&devices);
    for (enum trait trait = 0; trait < TRAITS; trait++)
        visit->traits[trait] = read_trait(metrics, trait);
    visit->has_traits = true;
}

/* Returns how many such counters there are. */
static size_t list_risen(const json_t *before, const json_t *after, const char *name,
                         struct phrase *risen)
{
    size_t count = 0;

    for (struct cursor now = cursor_over(after, name); advance(&now); count++) {
        for (struct cursor then = cursor_over(before, name); advance(&then);) {
            if (value(&now) > value(&then) && json_equal(json_object_get(now.series, "labels"),
                                                         json_object_get(then.series, "labels")))
                phrase_add(risen, "%s/%s %s +%.0f", label(&now, "device"), label(&now, "port"),
                           *label(&now, "counter") ? label(&now, "counter") : "retransmits",
                           value(&now) - value(&then));
        }
    }
    return count;
}

static void judge_placement(const json_t *metrics, struct check check)
{
    struct cursor at = cursor_over(metrics, "warmfs_rdma_near_processors_ratio");
    double nearest = -1;

    while (advance(&at))
        nearest = MAX(nearest, value(&at));
    if (nearest < 0)
        check_unknown(check, ON_ITS_HOST, "the NUMA node of its NICs is not shown");
    else if (nearest > 0)
        check_pass(check, "%.0f%% of its processors share a NUMA node with a NIC", 100 * nearest);
    else
        check_warn(check, "start it without --cpus, or on the processors of its NIC's node",
                   "none of its processors shares a NUMA node with a NIC");
}

void visit_judge_rdma(const json_t *before, const json_t *after, bool by_rdma, struct check check)
{
    struct phrase down = {""}, risen = {""};
    size_t ports = 0;

    for (struct cursor at = cursor_over(after, "warmfs_rdma_port_up"); advance(&at); ports++)
        if (value(&at) == 0)
            phrase_add(&down, "%s/%s", label(&at, "device"), label(&at, "port"));
    if (ports == 0 && !by_rdma)
        return;
    size_t counters = list_risen(before, after, "warmfs_rdma_port_retransmits_total", &risen) +
                      list_risen(before, after, "warmfs_rdma_port_errors_total", &risen);
    if (*risen.text)
        check_warn(check, nic_loss_cure, "rising: %s", risen.text);
    if (*down.text)
        check_warn(check, ON_ITS_HOST, "down: %s", down.text);
    if (!*risen.text && !*down.text && (counters == 0 || !by_rdma))
        check_unknown(check, ON_ITS_HOST, "%s",
                      counters == 0 ? "it shows no error counter"
                                    : "its ports are up, but the transfer did not use them");
    else if (!*risen.text && !*down.text)
        check_pass(check, "its ports are up, and no error counter rose in the transfer");
    check.name = "worker-numa";
    judge_placement(after, check);
}

static const char *trait_of(const struct visit *visit, enum trait trait)
{
    return visit->exam.state == EXAM_DONE && visit->has_traits ? visit->traits[trait].text : NULL;
}

/* That of most workers, if most agree; and else any one's. NULL if none has told. */
static const char *find_usual(const struct visit *visits, size_t count, enum trait trait)
{
    const char *usual = NULL;
    size_t lead = 0;

    for (size_t i = 0; i < count; i++) {
        const char *own = trait_of(&visits[i], trait);

        if (!own)
            continue;
        if (lead == 0)
            usual = own;
        lead = strcmp(own, usual) == 0 ? lead + 1 : lead - 1;
    }
    return usual;
}

static void compare_trait(const struct visit *visits, size_t count, enum trait trait,
                          struct check check)
{
    static const char *const cures[TRAITS] = {"finish the upgrade", "install one driver everywhere",
                                              "flash one firmware on all cards of a model",
                                              "see to the slower one's cable and switch port"};
    const char *usual = trait == TRAIT_RELEASE ? WARMFS_VERSION : find_usual(visits, count, trait);
    size_t silent = 0, odd = 0;
    bool any_has_rdma = false;
    struct phrase list = {""};

    for (size_t i = 0; i < count; i++) {
        const char *own = trait_of(&visits[i], trait);

        silent += !own;
        any_has_rdma |= own && visits[i].has_rdma;
        if (!own || !usual || strcmp(own, usual) == 0)
            continue;
        phrase_add(&list, "%s has %s", visits[i].member.name, *own ? own : "none");
        odd++;
    }
    if (!usual || (trait != TRAIT_RELEASE && !any_has_rdma))
        return;
    if (odd > 0)
        check_warn(check, cures[trait], "%zu of %zu workers differ from %s: %s", odd, count,
                   *usual ? usual : "the rest, which have none", list.text);
    else if (silent > 0)
        check_unknown(check, "mend those first", "%zu of %zu workers did not tell", silent, count);
    else if (!*usual)
        check_unknown(check, ON_ITS_HOST, "no worker shows any");
    else
        check_pass(check, "every worker has %s", usual);
}

void visits_compare(const struct visit *visits, size_t count, struct findings *findings)
{
    static const char *const subjects[TRAITS] = {"warmfs", "drivers", "firmware", "link rates"};

    for (enum trait trait = 0; count > 0 && trait < TRAITS; trait++)
        compare_trait(visits, count, trait, (struct check){findings, "alike", subjects[trait]});
}
