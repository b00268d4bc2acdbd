#include "bench/change/saved.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "bench/run/result_json.h"

#define FILE_BYTES_MAX (256 * MIB)

static int parse(char *whole, json_t **out, struct error *err)
{
    const char *text = text_trim(whole);
    json_error_t problem;

    if (!*text)
        return error_set(err, -EINVAL, "it is empty; the run may have failed before it measured");
    if (*text == '<')
        return error_set(err, -EINVAL, "it is a page, not a result; save what --json prints");
    if (*text != '{' && *text != '[')
        return error_set(err, -EINVAL,
                         "it begins with '%.*s', not with JSON; save only what --json prints",
                         (int)MIN(strcspn(text, "\n"), 40), text);
    *out = json_loads(text, JSON_REJECT_DUPLICATES, &problem);
    if (*out)
        return 0;
    for (const char *at = whole; at < text; at++)
        problem.line += *at == '\n';
    switch (json_error_code(&problem)) {
    case json_error_premature_end_of_input:
        return error_set(err, -EINVAL, "it is cut short at line %d", problem.line);
    case json_error_end_of_input_expected:
        return error_set(err, -EINVAL,
                         "line %d: more follows the result; save one run in a file, without "
                         "standard error",
                         problem.line);
    case json_error_invalid_utf8:
        return error_set(err, -EINVAL, "line %d is not UTF-8; save it as UTF-8", problem.line);
    default:
        return error_set(err, -EINVAL, "line %d is not JSON: %s", problem.line, problem.text);
    }
}

static bool is_amount(const json_t *value)
{
    return json_is_number(value) && json_number_value(value) >= 0 &&
           json_number_value(value) < 1e30;
}

/* A single run is the phase itself, and results from before --repeat have only that. */
static int settle_runs(json_t *phase, const char *key, bool is_needed, struct error *err)
{
    json_t *runs = json_object_get(phase, "runs");
    json_t *values = json_object_get(runs, key);
    json_t *own = json_object_get(phase, key);

    if (!own && !values && !is_needed)
        return 0;
    if (!is_amount(own))
        return error_set(err, -EINVAL, "\"%s\" is not a number of 0 or more", key);
    if (values && !json_is_array(values))
        return error_set(err, -EINVAL, "\"%s\" of its \"runs\" is not a list", key);
    for (size_t i = 0; i < json_array_size(values); i++)
        if (!is_amount(json_array_get(values, i)))
            return error_set(err, -EINVAL, "\"%s\" of run %zu is not a number of 0 or more", key,
                             i + 1);
    if (json_array_size(values) < 2 && json_object_set_new(runs, key, json_pack("[O]", own)) < 0)
        return error_no_memory(err);
    return 0;
}

static int take_phase(struct saved *saved, json_t *phase, struct error *err)
{
    const char *name = result_string(phase, "name");

    if (!*name)
        return error_set(err, -EINVAL, "a phase has no \"name\"");
    if (json_object_get(saved->phases, name))
        return error_set(err, -EINVAL, "two phases are called '%s'", name);
    if (json_object_update_missing_new(
            phase, json_pack("{s:s, s:{}}", "figure", "mb_per_s", "runs")) < 0 ||
        json_object_set(saved->phases, name, phase) < 0)
        return error_no_memory(err);
    if (!json_is_object(json_object_get(phase, "runs")))
        return error_set(err, -EINVAL, "phase '%s': \"runs\" is not an object", name);
    if (settle_runs(phase, result_string(phase, "figure"), true, err) < 0 ||
        settle_runs(phase, "p99_ms", false, err) < 0)
        return error_wrap(err, "phase '%s'", name);
    return 0;
}

static int take_result(struct saved *saved, struct error *err)
{
    const json_t *phases = json_object_get(saved->result, "phases");
    double schema = result_number(saved->result, "schema");

    if (schema > RESULT_SCHEMA)
        return error_set(err, -EINVAL, "it has schema %g, and this fsbench reads only %d", schema,
                         RESULT_SCHEMA);
    if (schema != RESULT_SCHEMA || !json_is_array(phases))
        return error_set(err, -EINVAL,
                         "it is not a result of fsbench's, which is an object with \"schema\": %d "
                         "and a list of \"phases\"",
                         RESULT_SCHEMA);
    saved->phases = json_object();
    for (size_t i = 0; i < json_array_size(phases); i++)
        if (take_phase(saved, json_array_get(phases, i), err) < 0)
            return err->code;
    return 0;
}

int saved_load(const char *path, struct saved *saved, struct error *err)
{
    char *text;

    *saved = (struct saved){path};
    if (text_read_file(path, FILE_BYTES_MAX, &text, err) < 0)
        return err->code;
    int rc = parse(text, &saved->result, err) ?: take_result(saved, err);
    free(text);
    return rc < 0 ? error_wrap(err, "%s", path) : 0;
}

void saved_free(struct saved *saved)
{
    json_decref(saved->phases);
    json_decref(saved->result);
}

bool saved_phase_is_sound(const json_t *phase)
{
    return phase && !json_is_false(json_object_get(phase, "complete")) &&
           result_number(phase, "errors") == 0;
}
