#include "bench/run/result.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "bench/interrupt.h"
#include "bench/run/machine.h"
#include "bench/run/result_json.h"
#include "bench/run/total.h"

struct result {
    const struct job *job;
    const struct strings *names;
    int64_t start_ns;
    json_t *nodes; /* for each: "node", "machine", "state", "error" and "facts" */
    /* By name, in the order of their coming: for each repeat, each node's or null. */
    json_t *phases;
    json_t *notes; /* by text: the nodes that have said it */
    bool lacks_memory;
};

int result_create(const struct job *job, const struct strings *nodes, struct result **out,
                  struct error *err)
{
    struct result *result = malloc(sizeof *result);

    if (!result)
        return error_no_memory(err);
    *result =
        (struct result){job, nodes, clock_date_ns(), json_array(), json_object(), json_object()};
    for (size_t i = 0; i < (nodes ? nodes->count : 1); i++)
        result->lacks_memory |= json_array_append_new(
            result->nodes, json_pack("{s:o, s:s, s:n, s:n, s:{}}", "node",
                                     result_text(nodes ? nodes->items[i] : ""), "state", "lost",
                                     "error", "machine", "facts"));
    if (result->lacks_memory || !result->phases || !result->notes) {
        result_free(result);
        return error_no_memory(err);
    }
    *out = result;
    return 0;
}

void result_free(struct result *result)
{
    if (!result)
        return;
    json_decref(result->nodes);
    json_decref(result->phases);
    json_decref(result->notes);
    free(result);
}

/* Makes the member if it is not there. */
static json_t *member(json_t *object, const char *key, json_t *(*make)(void))
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, make());
    return json_object_get(object, key);
}

static int take_phase(struct result *result, unsigned node, json_t *phase, size_t repeat)
{
    json_t *repeats = member(result->phases, result_string(phase, "name"), json_array);

    while (json_array_size(repeats) <= repeat)
        if (json_array_append_new(repeats, json_array()) < 0)
            return -1;
    json_t *parts = json_array_get(repeats, repeat);
    while (json_array_size(parts) < json_array_size(result->nodes))
        if (json_array_append_new(parts, json_null()) < 0)
            return -1;
    if (result->job->derive)
        result->job->derive(phase);
    return json_array_set(parts, node, phase);
}

static int end_node(json_t *node, const char *state, const char *error)
{
    return json_object_update_new(
        node, json_pack("{s:s, s:o}", "state", state, "error",
                        error ? result_text(*error ? error : "no cause was given") : json_null()));
}

static int take(struct result *result, unsigned number, const json_t *news)
{
    json_t *node = json_array_get(result->nodes, number);
    json_t *phase = json_object_get(news, "phase");
    json_int_t repeat = json_integer_value(json_object_get(news, "repeat"));

    if (json_is_object(phase) && repeat >= 0 && repeat < (json_int_t)result->job->settings->repeat)
        return take_phase(result, number, phase, (size_t)repeat);
    if (json_is_object(json_object_get(news, "machine")))
        return json_object_set(node, "machine", json_object_get(news, "machine"));
    if (json_is_object(json_object_get(news, "facts")))
        return json_object_update(json_object_get(node, "facts"), json_object_get(news, "facts"));
    if (*result_string(news, "note"))
        return json_object_set_new(member(result->notes, result_string(news, "note"), json_object),
                                   result_string(node, "node"), json_true());
    if (json_object_get(news, "done"))
        return end_node(node, "done", NULL);
    if (json_object_get(news, "error"))
        return end_node(node, "failed", result_string(news, "error"));
    if (json_object_get(news, "lost"))
        return end_node(node, "lost", result_string(news, "lost"));
    return news ? 0 : -1; /* a later version may tell more */
}

void result_take(struct result *result, unsigned node, json_t *news)
{
    result->lacks_memory |= take(result, node, news) != 0;
    json_decref(news);
}

static json_t *describe_phases(struct result *result)
{
    json_t *phases = json_array();
    const char *name;
    json_t *repeats;

    json_object_foreach(result->phases, name, repeats) {
        json_t *totals = json_array();

        for (size_t i = 0; i < json_array_size(repeats); i++) {
            json_t *parts = json_array_get(repeats, i);

            if (json_array_size(parts) > 0)
                result->lacks_memory |= json_array_append_new(
                    totals, result->names ? total_of_nodes(result->job, parts, result->nodes)
                                          : json_incref(json_array_get(parts, 0)));
        }
        result->lacks_memory |= json_array_append_new(phases, total_of_repeats(totals));
        json_decref(totals);
    }
    return phases;
}

/* One that only some nodes have said begins with the first of their names. */
static json_t *describe_notes(const struct result *result)
{
    json_t *notes = json_array();
    const char *text;
    json_t *sayers;

    json_object_foreach(result->notes, text, sayers) {
        const char *first = json_object_iter_key(json_object_iter(sayers));
        size_t count = json_object_size(sayers);

        json_array_append_new(
            notes, count == json_array_size(result->nodes) ? json_string(text)
                   : count == 1                            ? json_sprintf("%s: %s", first, text)
                                : json_sprintf("%s and %zu more: %s", first, count - 1, text));
    }
    return notes;
}

/* A failed operation comes first, since a node's error may be its consequence. */
static json_t *first_error(const struct result *result, const json_t *phases)
{
    const json_t *item;
    size_t i;

    json_array_foreach(phases, i, item) {
        const char *text = json_string_value(json_array_get(json_object_get(item, "failures"), 0));
        double errors = result_number(item, "errors");

        if (errors > 1)
            return json_sprintf("%s phase: %.0f errors; the first: %s", result_string(item, "name"),
                                errors, text ?: "unknown");
        if (errors > 0)
            return json_sprintf("%s phase: %s", result_string(item, "name"), text ?: "an error");
    }
    if (interrupt_pending())
        return json_string("interrupted");
    json_array_foreach(result->nodes, i, item) {
        const char *name = result_string(item, "node");

        if (strcmp(result_string(item, "state"), "done") != 0)
            return json_sprintf("%s%s%s", name, *name ? ": " : "",
                                json_string_value(json_object_get(item, "error")) ?: "it is lost");
    }
    return json_null();
}

int result_finish(struct result *result, json_t **document, struct error *err)
{
    const struct job *job = result->job;
    json_t *phases = describe_phases(result);
    json_t *whole =
        json_pack("{s:i, s:s, s:s, s:I, s:O, s:I, s:o}",                  //
                  "schema", RESULT_SCHEMA, "version", WARMFS_VERSION,     //
                  "mode", job->mode, "time", result->start_ns / NS_PER_S, //
                  "parameters", job->parameters,                          //
                  "repeat", (json_int_t)job->settings->repeat, "machine", machine_describe());
    json_t *rest = json_pack("{s:O, s:o, s:o, s:b, s:o}", "phases", phases, "nodes",
                             result->names ? json_incref(result->nodes) : json_array(), "notes",
                             describe_notes(result), "interrupted", interrupt_pending(), "error",
                             first_error(result, phases));

    json_decref(phases);
    for (size_t i = 0; i < json_array_size(result->nodes); i++)
        json_object_update_missing(whole,
                                   json_object_get(json_array_get(result->nodes, i), "facts"));
    if (json_object_update_new(whole, rest) < 0 || result->lacks_memory) {
        json_decref(whole);
        return error_no_memory(err);
    }
    if (job->conclude)
        job->conclude(job, whole);
    *document = whole;
    return 0;
}
