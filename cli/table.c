#include "cli/table.h"

#include <assert.h>
#include <stdarg.h>
#include <string.h>

#include "base/clock.h"

#define CELL_MAX 128

void table_add(struct table *table, const char *format, ...)
{
    char cell[CELL_MAX];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(cell, sizeof cell, format, args);
    va_end(args);
    (void)strings_add(&table->cells, &table->error, "%s", cell);
}

void table_add_figure(struct table *table, double figure, const char *unit)
{
    char digits[CELL_MAX / 2];
    char grouped[CELL_MAX];
    size_t length = 0;

    if (figure < 99.95) {
        table_add(table, "%.*f%s", figure < 9.995 ? 2 : 1, figure, unit);
        return;
    }
    (void)snprintf(digits, sizeof digits, "%.0f", figure);
    for (const char *digit = digits; *digit; digit++) {
        if (digit != digits && strlen(digit) % 3 == 0)
            grouped[length++] = ',';
        grouped[length++] = *digit;
    }
    table_add(table, "%.*s%s", (int)length, grouped, unit);
}

void table_add_duration(struct table *table, int64_t ns)
{
    if (ns < NS_PER_MS)
        table_add_figure(table, (double)ns / 1e3, " us");
    else if (ns < NS_PER_S)
        table_add_figure(table, (double)ns / 1e6, " ms");
    else
        table_add_figure(table, (double)ns / 1e9, " s");
}

static void print_rows(const struct table *table, size_t count, FILE *out)
{
    int widths[TABLE_COLUMNS_MAX];

    for (size_t i = 0; i < count; i++) {
        size_t width = strlen(table->columns[i].title);

        for (size_t cell = i; cell < table->cells.count; cell += count)
            width = MAX(width, strlen(table->cells.items[cell]));
        widths[i] = (int)width;
    }
    for (size_t cell = 0; cell < count + table->cells.count; cell++) {
        size_t i = cell % count;
        bool ends_row = i + 1 == count;
        const char *text =
            cell < count ? table->columns[i].title : table->cells.items[cell - count];
        int width = widths[i];

        if (table->columns[i].left)
            width = ends_row ? 0 : -width;
        (void)fprintf(out, "%*s%s", width, text, ends_row ? "\n" : "  ");
    }
}

int table_print(struct table *table, FILE *out, struct error *err)
{
    size_t count = 0;

    while (table->columns[count].title)
        count++;
    assert(count > 0 && count <= TABLE_COLUMNS_MAX);
    if (table->error.code < 0)
        *err = table->error;
    else
        print_rows(table, count, out);
    strings_free(&table->cells);
    return table->error.code;
}
