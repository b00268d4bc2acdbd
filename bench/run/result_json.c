#include "bench/run/result_json.h"

#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

#include "base/text.h"

#define FLAT (JSON_ENCODE_ANY | JSON_REAL_PRECISION(8))
#define TEXT_BYTES 8192

double result_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

const char *result_string(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

double result_figure(const json_t *phase)
{
    return result_number(phase, result_string(phase, "figure"));
}

const json_t *result_runs(const json_t *phase, const char *key)
{
    return json_object_get(json_object_get(phase, "runs"), key);
}

size_t result_run_count(const json_t *result)
{
    const json_t *phase;
    size_t most = 0;
    size_t i;

    json_array_foreach(json_object_get(result, "phases"), i, phase)
        most = MAX(most, json_array_size(result_runs(phase, "seconds")));
    return most;
}

const json_t *result_find(const json_t *array, const char *key, const char *text)
{
    const json_t *item;
    size_t i;

    json_array_foreach(array, i, item)
        if (strcmp(result_string(item, key), text) == 0)
            return item;
    return NULL;
}

const json_t *result_phase(const json_t *result, const char *name)
{
    return result_find(json_object_get(result, "phases"), "name", name);
}

void result_add_note(json_t *result, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    json_array_append_new(json_object_get(result, "notes"), json_vsprintf(format, args));
    va_end(args);
}

json_t *result_text(const char *text)
{
    char escaped[TEXT_BYTES];

    (void)text_escape(escaped, sizeof escaped, text);
    return json_string(escaped);
}

json_t *result_count(uint64_t count)
{
    return json_integer((json_int_t)MIN(count, (uint64_t)INT64_MAX));
}

static void print_key(const char *key, FILE *out)
{
    json_t *name = json_string(key);

    (void)json_dumpf(name, out, FLAT);
    (void)fputs(": ", out);
    json_decref(name);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the result, which Jansson's parser bounds */
static void print_value(const json_t *value, int indent, FILE *out)
{
    const json_t *first = json_array_get(value, 0);
    bool is_object = json_object_size(value) > 0;
    void *member = json_object_iter((json_t *)value);

    if (!is_object && (!first || json_is_number(first))) {
        (void)json_dumpf(value, out, FLAT);
        return;
    }
    (void)fputc(is_object ? '{' : '[', out);
    for (size_t i = 0; is_object ? member != NULL : i < json_array_size(value); i++) {
        (void)fprintf(out, "%s\n%*s", i > 0 ? "," : "", indent + 2, "");
        if (is_object)
            print_key(json_object_iter_key(member), out);
        print_value(is_object ? json_object_iter_value(member) : json_array_get(value, i),
                    indent + 2, out);
        member = json_object_iter_next((json_t *)value, member);
    }
    (void)fprintf(out, "\n%*s%c", indent, "", is_object ? '}' : ']');
}

void result_print_json(const json_t *result, FILE *out)
{
    print_value(result, 0, out);
    (void)fputc('\n', out);
}
