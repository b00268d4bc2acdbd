#include "bench/change/doubts.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "bench/run/result_json.h"

/* What a kernel keeps for itself moves a little from boot to boot. */
#define MEMORY_SLACK 0.02
#define SERVED_SLACK 0.10 /* of the bytes, which may have come from elsewhere */
#define VALUE_BYTES 200

PRINTF_LIKE(2) static void doubt(json_t *doubts, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    char escaped[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    (void)text_escape(escaped, sizeof escaped, text);
    json_object_set_new(doubts, escaped, json_true());
}

/* An editor may have turned 8.0 into 8, and null is as good as absent. */
static bool are_same(const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b))
        return json_number_value(a) == json_number_value(b);
    return json_equal(a ?: json_null(), b ?: json_null());
}

static void compare_key(const char *what, const char *key, const json_t *before,
                        const json_t *after, json_t *doubts)
{
    const size_t flags = JSON_ENCODE_ANY | JSON_REAL_PRECISION(8);
    const json_t *old = json_object_get(before, key);
    const json_t *new = json_object_get(after, key);

    if (are_same(old, new))
        return;
    char *was = json_dumps(old ?: json_null(), flags);
    char *is = json_dumps(new ?: json_null(), flags);
    doubt(doubts, "%s%s was %.*s, and is %.*s.", what, key, VALUE_BYTES, was ?: "?", VALUE_BYTES,
          is ?: "?");
    free(was);
    free(is);
}

static void compare_parameters(json_t *before, json_t *after, json_t *doubts)
{
    const json_t *value;
    const char *key;

    json_object_foreach(before, key, value)
        compare_key("The parameter ", key, before, after, doubts);
    json_object_foreach(after, key, value)
        compare_key("The parameter ", key, before, after, doubts);
}

static void compare_machines(const char *whose, const json_t *before, const json_t *after,
                             json_t *doubts)
{
    static const char *const keys[] = {"host", "kernel", "architecture", "processor", "cpus"};
    double memory = result_number(before, "memory_bytes");

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        compare_key(whose, keys[i], before, after, doubts);
    if (fabs(result_number(after, "memory_bytes") - memory) > MEMORY_SLACK * memory)
        compare_key(whose, "memory_bytes", before, after, doubts);
}

/* With nodes, the machine where the command was typed measures nothing. */
static void compare_places(const json_t *before, const json_t *after, json_t *doubts)
{
    const json_t *old = json_object_get(before, "nodes");
    const json_t *new = json_object_get(after, "nodes");

    if (json_array_size(old) != json_array_size(new)) {
        doubt(doubts, "The number of nodes was %zu, and is %zu.", json_array_size(old),
              json_array_size(new));
        return;
    }
    if (json_array_size(new) == 0)
        compare_machines("The machine's ", json_object_get(before, "machine"),
                         json_object_get(after, "machine"), doubts);
    for (size_t i = 0; i < json_array_size(new); i++) {
        const json_t *node = json_array_get(new, i);
        const json_t *earlier = result_find(old, "node", result_string(node, "node"));
        char whose[VALUE_BYTES];

        (void)snprintf(whose, sizeof whose, "On node %s, ", result_string(node, "node"));
        if (earlier)
            compare_machines(whose, json_object_get(earlier, "machine"),
                             json_object_get(node, "machine"), doubts);
        else
            doubt(doubts, "Node %s is not in the baseline.", result_string(node, "node"));
    }
}

static double share_from(const json_t *phase, const char *source)
{
    return result_number(json_object_get(phase, "served"), source) /
           fmax(result_number(phase, "bytes"), 1);
}

/* Where the shares are known, their words differ from run to run by a percent or so. */
static bool is_served_alike(const json_t *before, const json_t *after)
{
    json_t *sources = json_object_get(after, "served");
    const json_t *amount;
    const char *source;
    double gained = 0;

    json_object_foreach(sources, source, amount)
        gained += fmax(share_from(after, source) - share_from(before, source), 0);
    return json_object_size(sources) > 0 && gained <= SERVED_SLACK;
}

static void compare_phases(const json_t *before, const json_t *after, json_t *doubts)
{
    char where[VALUE_BYTES];

    (void)snprintf(where, sizeof where, "In phase '%s', ", result_string(after, "name"));
    compare_key(where, "figure", before, after, doubts);
    compare_key(where, "label_holds", before, after, doubts);
    if (!is_served_alike(before, after))
        compare_key(where, "served_by", before, after, doubts);
}

static void examine(const struct saved *saved, const struct saved *other, json_t *doubts)
{
    const json_t *phase;
    const char *name;

    if (json_is_true(json_object_get(saved->result, "interrupted")))
        doubt(doubts, "%s was interrupted.", saved->path);
    else if (*result_string(saved->result, "error"))
        doubt(doubts, "%s ended with an error: %s", saved->path,
              result_string(saved->result, "error"));
    json_object_foreach(saved->phases, name, phase) {
        if (!json_object_get(other->phases, name))
            doubt(doubts, "Phase '%s' is missing from %s.", name, other->path);
        else if (!saved_phase_is_sound(phase))
            doubt(doubts, "Phase '%s' of %s %s, and is left out.", name, saved->path,
                  result_number(phase, "errors") > 0 ? "has errors" : "was cut short");
    }
}

static bool repeats_a_parameter(const struct saved *saved, const char *key)
{
    return are_same(json_object_get(saved->result, key),
                    json_object_get(json_object_get(saved->result, "parameters"), key));
}

void doubts_gather(const struct saved *before, const struct saved *after, json_t *doubts)
{
    static const char *const of_result[] = {"mode", "simulated", "transport", "dataset"};

    const json_t *phase;
    const char *name;

    for (size_t i = 0; i < ARRAY_SIZE(of_result); i++)
        if (!repeats_a_parameter(before, of_result[i]) || !repeats_a_parameter(after, of_result[i]))
            compare_key("The result's ", of_result[i], before->result, after->result, doubts);
    if (strcmp(result_string(after->result, "mode"), "cloud") == 0) /* elsewhere it is measured */
        compare_key("The result's ", "bytes", before->result, after->result, doubts);
    if (are_same(json_object_get(before->result, "mode"), json_object_get(after->result, "mode")))
        compare_parameters(json_object_get(before->result, "parameters"),
                           json_object_get(after->result, "parameters"), doubts);
    compare_places(before->result, after->result, doubts);
    json_object_foreach(after->phases, name, phase) {
        const json_t *earlier = json_object_get(before->phases, name);

        if (earlier)
            compare_phases(earlier, phase, doubts);
    }
    examine(before, after, doubts);
    examine(after, before, doubts);
}
