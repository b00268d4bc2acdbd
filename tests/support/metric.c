#include "tests/support/metric.h"

#include <string.h>

#include "base/metrics.h"
#include "tests/support/support.h"

struct search {
    const char *name, *label_value;
    double total;
    bool is_found;
};

static void add_if_wanted(void *arg, const struct series *series)
{
    struct search *search = arg;
    bool has_label = !search->label_value;

    for (const char *const *label = series->labels; !has_label && *label; label += 2)
        has_label = strcmp(label[1], search->label_value) == 0;
    if (!has_label || strcmp(series->metric->name + strlen("warmfs_"), search->name) != 0)
        return;
    search->is_found = true;
    if (series->metric->kind != METRIC_HISTOGRAM)
        search->total += series->value;
    for (int i = 0; series->metric->kind == METRIC_HISTOGRAM && i < TIMING_BUCKETS; i++)
        search->total += (double)series->buckets[i];
}

double metric_total(const char *name, const char *label_value)
{
    struct search search = {name, label_value};
    struct sheet sheet = {0};
    struct error err;

    assert_ok(metrics_collect(&sheet, &err), err);
    sheet_visit(&sheet, add_if_wanted, &search);
    sheet_free(&sheet);
    cr_assert(search.is_found, "there is no metric %s", name);
    return search.total;
}
