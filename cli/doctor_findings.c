#include "cli/doctor_findings.h"

#include <assert.h>
#include <stdarg.h>
#include <string.h>

#include "base/text.h"

#define SCHEMA 1
#define FINDING_BYTES_MAX (ERROR_TEXT_MAX + 512)
#define CUT_MARK ", and more"
#define LEAD_FORMAT "%-8s %-15s "

static const char *const grade_names[GRADES] = {"pass", "unknown", "warn", "fail"};

static json_t *safe_string(const char *text)
{
    char escaped[2 * FINDING_BYTES_MAX];

    if (!text)
        return json_null();
    text_escape(escaped, sizeof escaped, text);
    return json_string(escaped);
}

static json_t *items_of(struct findings *findings)
{
    if (!findings->items)
        findings->items = json_array();
    return findings->items;
}

void check_note(struct check check, enum grade grade, const char *cure, const char *format, ...)
{
    struct findings *findings = check.findings;
    char text[FINDING_BYTES_MAX];
    va_list args;

    assert((grade == GRADE_PASS) == !cure);
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    json_t *item = json_pack("{ss so ss so so}", "check", check.name, "subject",
                             safe_string(check.subject), "status", grade_names[grade], "finding",
                             safe_string(text), "cure", safe_string(cure));
    pthread_mutex_lock(&findings->lock);
    findings->failed |= json_array_append_new(items_of(findings), item) < 0;
    findings->counts[grade]++;
    pthread_mutex_unlock(&findings->lock);
}

struct phrase phrase(const char *format, ...)
{
    struct phrase made;
    va_list args;

    va_start(args, format);
    (void)vsnprintf(made.text, sizeof made.text, format, args);
    va_end(args);
    return made;
}

void phrase_add(struct phrase *list, const char *format, ...)
{
    struct phrase item;
    size_t used = strlen(list->text);
    va_list args;

    va_start(args, format);
    (void)vsnprintf(item.text, sizeof item.text, format, args);
    va_end(args);
    if (used >= strlen(CUT_MARK) && strcmp(list->text + used - strlen(CUT_MARK), CUT_MARK) == 0)
        return;
    /* Half of a name or a number would pass for another. */
    if (used > 0 && used + strlen(", ") + strlen(item.text) + sizeof CUT_MARK > sizeof list->text)
        (void)snprintf(list->text + used, sizeof list->text - used, CUT_MARK);
    else
        (void)snprintf(list->text + used, sizeof list->text - used, "%s%s", used > 0 ? ", " : "",
                       item.text);
}

void findings_move(struct findings *to, struct findings *from)
{
    pthread_mutex_lock(&from->lock);
    pthread_mutex_lock(&to->lock);
    to->failed |= from->failed || (from->items && json_array_extend(items_of(to), from->items) < 0);
    for (enum grade grade = 0; grade < GRADES; grade++)
        to->counts[grade] += from->counts[grade];
    findings_free(from);
    pthread_mutex_unlock(&to->lock);
    pthread_mutex_unlock(&from->lock);
}

static const char *field(const json_t *item, const char *key)
{
    return json_string_value(json_object_get(item, key));
}

static void print_text(const struct findings *findings, FILE *out)
{
    const size_t *counts = findings->counts;

    for (size_t i = 0; i < json_array_size(findings->items); i++) {
        const json_t *item = json_array_get(findings->items, i);

        (void)fprintf(out, LEAD_FORMAT, field(item, "status"), field(item, "check"));
        if (field(item, "subject"))
            (void)fprintf(out, "%s: ", field(item, "subject"));
        (void)fprintf(out, "%s\n", field(item, "finding"));
        if (field(item, "cure"))
            (void)fprintf(out, LEAD_FORMAT "-> %s\n", "", "", field(item, "cure"));
    }
    (void)fprintf(out, "\n%zu pass, %zu warn, %zu fail, %zu unknown\n", counts[GRADE_PASS],
                  counts[GRADE_WARN], counts[GRADE_FAIL], counts[GRADE_UNKNOWN]);
}

static int print_json(const struct findings *findings, FILE *out, struct error *err)
{
    const size_t *counts = findings->counts;
    json_t *report =
        json_pack("{si sI sI sI sI sO}", "schema", SCHEMA, "pass", (json_int_t)counts[GRADE_PASS],
                  "warn", (json_int_t)counts[GRADE_WARN], "fail", (json_int_t)counts[GRADE_FAIL],
                  "unknown", (json_int_t)counts[GRADE_UNKNOWN], "checks", findings->items);

    if (!report)
        return error_no_memory(err);
    (void)json_dumpf(report, out, JSON_INDENT(2));
    (void)fputc('\n', out);
    json_decref(report);
    return 0;
}

int findings_print(const struct findings *findings, bool as_json, FILE *out, struct error *err)
{
    if (findings->failed)
        return error_no_memory(err);
    if (as_json)
        return print_json(findings, out, err);
    print_text(findings, out);
    return 0;
}

void findings_free(struct findings *findings)
{
    json_decref(findings->items);
    findings->items = NULL;
    memset(findings->counts, 0, sizeof findings->counts);
}
