#include "cli/readings_series.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli/json_fields.h"
#include "cli/readings.h"

#define PREFIX "warmfs_"

static double in_bucket(const struct sample *sample, size_t bucket)
{
    return counter_growth(json_number_value(json_array_get(sample->old_buckets, bucket)),
                          json_number_value(json_array_get(sample->buckets, bucket)));
}

double sample_count(const struct sample *sample)
{
    double count = 0;

    for (size_t i = 0; i < json_array_size(sample->buckets); i++)
        count += in_bucket(sample, i);
    return count;
}

/* Where in their buckets durations lie on average, from 0 to 1, as their sum gives away. */
static double mean_place(const struct sample *sample, const json_t *bounds)
{
    double least = 0;
    double spread = 0;
    double low = 0;

    for (size_t i = 0; i < json_array_size(bounds); i++) {
        double high = json_number_value(json_array_get(bounds, i));

        least += in_bucket(sample, i) * low;
        spread += in_bucket(sample, i) * (high - low);
        low = high;
    }
    if (in_bucket(sample, json_array_size(bounds)) > 0)
        return 0.5;
    return MIN(MAX(ratio(sample->growth - least, spread), 0), 1);
}

/* Takes durations to be spread evenly about that place, and the unbounded bucket's as its least. */
double sample_quantile(const struct sample *sample, double share)
{
    const json_t *bounds = sample->bounds;
    double middle = mean_place(sample, bounds);
    double reach = MIN(middle, 1 - middle);
    double rank = share * sample_count(sample);
    double low = 0;

    for (size_t i = 0; i < json_array_size(bounds); i++) {
        double high = json_number_value(json_array_get(bounds, i));
        double count = in_bucket(sample, i);

        if (rank <= count)
            return low + (high - low) * (middle + reach * (2 * ratio(rank, count) - 1));
        rank -= count;
        low = high;
    }
    return low;
}

/* Less the prefix; NULL if it has another. */
static const char *name_of(const json_t *series)
{
    const char *name = text_at(series, "name");

    return text_starts_with(name, PREFIX) ? name + strlen(PREFIX) : NULL;
}

const json_t *series_find(const json_t *metrics, const char *name)
{
    const json_t *series;
    size_t i;

    json_array_foreach(json_object_get(metrics, "series"), i, series)
        if (strcmp(name_of(series) ?: "", name) == 0)
            return series;
    return NULL;
}

/* The caller frees it. */
static char *identify(const json_t *series)
{
    json_t *pair = json_pack("[s, O?]", text_at(series, "name"), json_object_get(series, "labels"));
    char *key = pair ? json_dumps(pair, JSON_COMPACT | JSON_SORT_KEYS) : NULL;

    json_decref(pair);
    return key;
}

static struct sample sample_of(const json_t *old, const json_t *series, const json_t *bounds)
{
    return (struct sample){
        .name = name_of(series),
        .labels = json_object_get(series, "labels"),
        .level = number_at(series, "value"),
        .former_level = number_at(old, "value"),
        .growth = counter_growth(number_at(old, "value"), number_at(series, "value")),
        .bounds = bounds,
        .buckets = json_object_get(series, "buckets"),
        .old_buckets = json_object_get(old, "buckets"),
    };
}

bool series_compare(const json_t *before, const json_t *after, series_taker *take, void *arg)
{
    const json_t *bounds = json_object_get(after, "bounds");
    json_t *old_series = json_object(); /* by identify() */
    bool is_whole = true;
    json_t *series;
    size_t i;

    json_array_foreach(json_object_get(before, "series"), i, series) {
        char *key = identify(series);

        is_whole &= json_object_set(old_series, key, series) == 0;
        free(key);
    }
    json_array_foreach(json_object_get(after, "series"), i, series) {
        char *key = identify(series);
        const struct sample sample = sample_of(json_object_get(old_series, key), series, bounds);

        is_whole &= key != NULL;
        if (key && sample.name)
            take(arg, &sample);
        free(key);
    }
    json_decref(old_series);
    return is_whole;
}
