/* A report as text: the verdict, and below it the figures. */
#include <string.h>
#include <time.h>

#include "base/text.h"
#include "cli/figures.h"
#include "cli/table.h"
#include "cli/top_views.h"

#define LABEL_WIDTH 12
#define COLUMNS_MIN 30

struct page {
    FILE *out;
    size_t columns, rows_max;
    size_t column; /* within a paragraph, how far the line has got; else 0 */
    struct error error;
};

/* Begins a paragraph that hangs from its label, and ends the one before. */
static void label(struct page *page, const char *text)
{
    (void)fprintf(page->out, "%s%-*s", page->column ? "\n" : "", LABEL_WIDTH, text);
    page->column = LABEL_WIDTH;
}

static void end_paragraph(struct page *page)
{
    if (page->column)
        (void)fputc('\n', page->out);
    page->column = 0;
}

/* `size` bytes that stay on one line, after `gap` if that line is this one. */
static void put_piece(struct page *page, const char *gap, const char *text, size_t size)
{
    if (page->column > LABEL_WIDTH && page->column + strlen(gap) + size > page->columns)
        label(page, "");
    if (page->column > LABEL_WIDTH)
        page->column += (size_t)fprintf(page->out, "%s", gap);
    page->column += (size_t)fprintf(page->out, "%.*s", (int)size, text);
}

static void put_words(struct page *page, const char *text)
{
    while (*(text += strspn(text, " "))) {
        size_t size = strcspn(text, " ");

        put_piece(page, " ", text, size);
        text += size;
    }
}

#define put_item(page, ...)                               \
    do {                                                  \
        char item_[256];                                  \
        (void)snprintf(item_, sizeof item_, __VA_ARGS__); \
        put_piece(page, "   ", item_, strlen(item_));     \
    } while (0)

static void print_heading(struct page *page, const struct report *report)
{
    const struct activity *activity = &report->activity;
    const time_t now = (time_t)report->time_s;
    char target[4 * ACTIVITY_NAME_MAX];
    char clock[LABEL_WIDTH] = "";
    struct tm local;

    if (localtime_r(&now, &local))
        (void)strftime(clock, sizeof clock, "%T", &local);
    label(page, clock);
    put_piece(page, "", target, text_escape(target, sizeof target, report->target));
    if (report->state == WATCH_LIVE) {
        put_item(page, "%s %s", activity->is_worker ? "worker" : "mount", activity->version);
        put_item(page, "up %s",
                 figure_seconds(MAX(report->time_s - activity->start_time_s, 0)).text);
        put_item(page, "CPU %.2f of %.0f", activity->cpu_load, activity->processors);
    } else if (report->verdict.count == 0) {
        label(page, "");
        put_words(page, report->state == WATCH_RESTARTED ? "It has restarted. Measuring anew."
                        : report->state == WATCH_RESUMED ? "It answers again. Measuring anew."
                                                         : "Measuring.");
    }
}

static void print_verdict(struct page *page, const struct verdict *verdict)
{
    for (size_t i = 0; i < verdict->count; i++) {
        const struct finding *finding = &verdict->findings[i];

        label(page, i == 0 ? "Bottleneck" : "Also");
        put_words(page, finding->summary);
        if (i > 0)
            continue;
        label(page, "Evidence");
        put_words(page, finding->evidence);
        label(page, "Next");
        put_words(page, finding->advice);
    }
}

static void print_requests(struct page *page, const struct activity *activity)
{
    label(page, "Requests");
    put_item(page, "%.0f in flight", activity->in_flight);
    if (activity->in_flight > 0)
        put_item(page, "oldest %s", figure_seconds(activity->oldest_s).text);
    put_item(page, "files: %.0f being read, %.0f being written", activity->files_being_read,
             activity->files_being_written);
}

static void print_tiers(struct page *page, const struct activity *activity)
{
    label(page, "Served from");
    for (size_t i = 0; i < activity->tiers.count; i++) {
        const struct tier_activity *tier = &activity->tiers.items[i];

        if (tier->hits > 0)
            put_item(page, "%s %s, %s hits/s", tier->name, figure_rate(tier->bytes).text,
                     figure_count(tier->hits).text);
    }
    if (activity->fallback_reads > 0)
        put_item(page, "fallback %s", figure_rate(activity->fallback_bytes).text);
    if (page->column == LABEL_WIDTH)
        put_words(page, "nowhere");
}

static void print_waits(struct page *page, const struct activity *activity)
{
    label(page, "Waits");
    for (size_t i = 0; i < activity->waits.count; i++) {
        const struct wait_activity *wait = &activity->waits.items[i];

        if (wait->waits > 0)
            put_item(page, "%s %s/s of %s", wait->name, figure_count(wait->waits).text,
                     figure_seconds(wait->load / wait->waits).text);
    }
    if (page->column == LABEL_WIDTH)
        put_words(page, "none");
}

static void print_memory(struct page *page, const struct activity *activity)
{
    label(page, "Memory");
    put_item(page, "%s resident", figure_bytes(activity->resident_bytes).text);
    for (size_t i = 0; i < activity->pools.count; i++) {
        const struct pool_activity *pool = &activity->pools.items[i];

        put_item(page, "%s %s of %s", pool->name, figure_bytes(pool->used_bytes).text,
                 figure_bytes(pool->limit_bytes).text);
    }
}

static void print_rate_if_any(struct page *page, const char *name, double rate)
{
    if (rate > 0)
        put_item(page, "%s %s/s", figure_count(rate).text, name);
}

static void print_supply(struct page *page, const struct supply *supply)
{
    label(page, "Cache");
    if (supply->capacity_bytes == 0) {
        put_words(page, "unknown, for want of the workers' counters");
        return;
    }
    put_item(page, "%s of %s", figure_bytes(supply->used_bytes).text,
             figure_bytes(supply->capacity_bytes).text);
    print_rate_if_any(page, "evictions", supply->evictions);
    if (supply->filled_bytes > 0)
        put_item(page, "fills %s, %s again", figure_rate(supply->filled_bytes).text,
                 figure_share(MIN(supply->refilled_bytes / supply->filled_bytes, 1)).text);
    label(page, "Origin");
    put_item(page, "%s", figure_rate(supply->bytes).text);
    if (supply->sent_bytes > 0)
        put_item(page, "sent %s", figure_rate(supply->sent_bytes).text);
    put_item(page, "%s requests/s", figure_count(supply->requests).text);
    put_item(page, "%.0f in flight", supply->in_flight);
    if (supply->first_bytes > 0)
        put_item(page, "first byte %s",
                 figure_seconds(supply->first_byte_load / supply->first_bytes).text);
    print_rate_if_any(page, "retries", supply->retries);
    print_rate_if_any(page, "throttled", supply->throttled);
    print_rate_if_any(page, "denied", supply->denied);
    print_rate_if_any(page, "failed", supply->errors);
}

static void add_figure(struct table *table, struct figure figure)
{
    table_add(table, "%s", figure.text);
}

static void print_table(struct page *page, struct table *table, size_t rows)
{
    if (rows == 0)
        return;
    (void)fputc('\n', page->out);
    (void)table_print(table, page->out, &page->error);
    if (rows > page->rows_max)
        (void)fprintf(page->out, "and %zu more\n", rows - page->rows_max);
}

static void print_ops(struct page *page, const struct activity *activity)
{
    static const struct table_column columns[] = {{"OPERATION", true},
                                                  {"PER S"},
                                                  {"ERRORS/S"},
                                                  {"MB/S"},
                                                  {"MEAN"},
                                                  {"P50"},
                                                  {"P95"},
                                                  {"P99"},
                                                  {0}};
    struct table table = {columns};
    size_t rows = 0;

    for (size_t i = 0; i < activity->ops.count; i++) {
        const struct op_activity *op = &activity->ops.items[i];

        if (op->requests == 0 || rows++ >= page->rows_max)
            continue;
        table_add(&table, "%s", op->name);
        add_figure(&table, figure_count(op->requests));
        add_figure(&table, figure_count(op->errors));
        table_add(&table, "%s", op->bytes > 0 ? figure_count(op->bytes / 1e6).text : "-");
        add_figure(&table, figure_seconds(op->load / op->requests));
        add_figure(&table, figure_seconds(op->p50_s));
        add_figure(&table, figure_seconds(op->p95_s));
        add_figure(&table, figure_seconds(op->p99_s));
    }
    print_table(page, &table, rows);
}

static void add_worker(struct table *table, const struct worker_activity *worker)
{
    const struct split *split = &worker->split;
    const double parts[] = {split->network, split->queue, split->service, split->origin};
    bool has_times = worker->requests > 0 && split_total(split) > 0;

    table_add(table, "%s", worker->name);
    table_add(table, "%s", worker->up > 0 ? worker->transport : "DOWN");
    add_figure(table, figure_count(worker->requests));
    add_figure(table, figure_count(worker->errors));
    add_figure(table, figure_count(worker->bytes / 1e6));
    table_add(table, "%s",
              has_times ? figure_seconds(split_total(split) / worker->requests).text : "-");
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        table_add(table, "%s", has_times ? figure_share(parts[i] / split_total(split)).text : "-");
}

static void print_workers(struct page *page, const struct activity *activity)
{
    static const struct table_column columns[] = {
        {"WORKER", true}, {"VIA", true}, {"PER S"}, {"ERR/S"},  {"MB/S"}, {"MEAN"},
        {"NET"},          {"QUEUE"},     {"SERVE"}, {"ORIGIN"}, {0}};
    struct table table = {columns};

    for (size_t i = 0; i < MIN(activity->workers.count, page->rows_max); i++)
        add_worker(&table, &activity->workers.items[i]);
    print_table(page, &table, activity->workers.count);
}

static void print_ports(struct page *page, const struct activity *activity)
{
    static const struct table_column columns[] = {
        {"RDMA PORT", true}, {"STATE", true}, {"TX MB/S"}, {"RX MB/S"}, {"OF MB/S"}, {"USE"},
        {"ERR/S"},           {"RESENT/S"},    {"TEMP"},    {0}};
    struct table table = {columns};

    for (size_t i = 0; i < MIN(activity->ports.count, page->rows_max); i++) {
        const struct port_activity *port = &activity->ports.items[i];

        table_add(&table, "%s", port->name);
        table_add(&table, "%s", port->up > 0 ? "up" : "DOWN");
        add_figure(&table, figure_count(port->sent_bytes / 1e6));
        add_figure(&table, figure_count(port->received_bytes / 1e6));
        add_figure(&table, figure_count(port->link_bytes / 1e6));
        add_figure(&table, figure_share(port_use(port)));
        add_figure(&table, figure_count(port->errors));
        add_figure(&table, figure_count(port->retransmits));
        table_add(&table, port->celsius > 0 ? "%.0f C" : "-", port->celsius);
    }
    print_table(page, &table, activity->ports.count);
}

int top_print_text(const struct report *report, size_t columns, size_t rows_max, FILE *out,
                   struct error *err)
{
    struct page page = {out, MAX(columns, COLUMNS_MIN), rows_max};
    const struct activity *activity = &report->activity;

    print_heading(&page, report);
    print_verdict(&page, &report->verdict);
    end_paragraph(&page);
    if (report->state != WATCH_LIVE)
        return 0;
    print_ops(&page, activity);
    print_workers(&page, activity);
    print_ports(&page, activity);
    (void)fputc('\n', out);
    if (!activity->is_worker)
        print_requests(&page, activity);
    print_tiers(&page, activity);
    print_supply(&page, &activity->supply);
    print_waits(&page, activity);
    print_memory(&page, activity);
    end_paragraph(&page);
    *err = page.error;
    return err->code;
}
