#include "bench/page/chart.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/page/style.h"

/* In pixels. The style sheet has the same margins for the page. */
enum {
    SHEET_WIDTH = 760,
    SHEET_MARGIN = 28,
    SHEET_TOP = 78,
    AXIS_MARGIN = 52,
    RIGHT_MARGIN = 18,
    STAMP_HEIGHT = 30,
    BAR_PITCH = 48,
    PLOT_HEIGHT = 210,
    LEGEND_PITCH = 20,
    LEGEND_COLUMNS = 4,
    GRID_PITCH = 34,
    GRID_HEIGHT_MAX = 480,
    GRID_NAMES_MAX = 6,
    NAME_CHARACTERS = 26,
    SHORT_NAME_BYTES = 15, /* leaves room for a remark on a phone */
};

/* What lies around a chart: a figure on the page, or a sheet of its own. */
struct frame {
    struct heading heading;
    int height;
    bool has_axis;
    const struct plot *legend; /* or NULL */
};

void *canvas_allocate(struct canvas *canvas, size_t count, size_t size)
{
    void *room = calloc(MAX(count, 1), size);

    canvas->lacks_memory |= !room;
    return room;
}

/* Returns the number of entries. */
static int draw_legend(const struct canvas *canvas, const struct plot *plot, int top)
{
    int count = 0;

    for (size_t i = 0; plot && i < plot->count; i++) {
        const struct line *line = &plot->lines[i];
        int x = SHEET_MARGIN + count % LEGEND_COLUMNS * (SHEET_WIDTH / LEGEND_COLUMNS - 10);
        int y = top + count / LEGEND_COLUMNS * LEGEND_PITCH;

        if (!*line->name.text)
            continue;
        count++;
        if (canvas->is_standalone)
            markup(canvas->out,
                   "<circle class='c%d' cx='%d' cy='%d' r='5'/><text x='%d' y='%d'>%s</text>\n",
                   line->colour, x + 5, y + 6, x + 16, y + 10,
                   label_shortened(line->name.text, 24).text);
        else
            markup(canvas->out, "<span><i class='c%d %s'></i>%s</span> ", line->colour,
                   line->is_dashed ? "dashed" : "", line->name.text);
    }
    return count;
}

static int legend_height(const struct plot *plot)
{
    int count = 0;

    for (size_t i = 0; plot && i < plot->count; i++)
        count += *plot->lines[i].name.text != '\0';
    return (count + LEGEND_COLUMNS - 1) / LEGEND_COLUMNS * LEGEND_PITCH;
}

/* It has a ground of its own, since the page that shows it may not share the reader's scheme. */
static void open_sheet(const struct canvas *canvas, const struct frame *frame, int height)
{
    const struct heading *heading = &frame->heading;
    int top = SHEET_TOP + legend_height(frame->legend);
    int left = SHEET_MARGIN + (frame->has_axis ? AXIS_MARGIN : 0);
    int right = SHEET_MARGIN + (frame->has_axis ? RIGHT_MARGIN : 0);
    int whole = top + height + 44;
    FILE *out = canvas->out;

    markup(out,
           "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
           "role='img'>\n<title>%s</title>\n<style>\n",
           SHEET_WIDTH, whole, SHEET_WIDTH, whole, heading->title.text);
    (void)fputs(style_of_charts, out);
    markup(out, "</style>\n<rect class='sheet' x='.5' y='.5' width='%d' height='%d' rx='10'/>\n",
           SHEET_WIDTH - 1, whole - 1);
    markup(out, "<text class='title' x='%d' y='38'>%s</text>\n", SHEET_MARGIN, heading->title.text);
    markup(out, "<text class='soft' x='%d' y='60'>%s</text>\n", SHEET_MARGIN,
           heading->caption.text);
    markup(out, "<text class='tick' x='%d' y='%d'>%s</text>\n", SHEET_MARGIN, whole - 20,
           canvas->credit.text);
    draw_legend(canvas, frame->legend, SHEET_TOP - 4);
    markup(out, "<svg x='%d' y='%d' width='%d' height='%d'>\n", left, top,
           SHEET_WIDTH - left - right, height);
}

static void open_figure(const struct canvas *canvas, const struct frame *frame, int height)
{
    const struct heading *heading = &frame->heading;

    markup(canvas->out, "<figure><figcaption><h3>%s</h3><p>%s</p></figcaption>\n<p class='legend'>",
           heading->title.text, heading->caption.text);
    draw_legend(canvas, frame->legend, 0);
    markup(canvas->out,
           "</p><div class='%s'><svg width='100%%' height='%d' role='img' aria-label='%s'>\n",
           frame->has_axis ? "axes" : "plain", height, heading->title.text);
}

/* False if the chart is not wanted. Otherwise what follows is drawn from 0 to the frame's height.
 */
static bool begin(struct canvas *canvas, struct frame *frame)
{
    int top = (*canvas->stamp.text ? STAMP_HEIGHT : 0) + (frame->has_axis ? 10 : 0);

    if (canvas->is_standalone && canvas->charts > 0)
        return false;
    canvas->charts++;
    frame->heading.title.text[0] = (char)toupper((unsigned char)frame->heading.title.text[0]);
    (canvas->is_standalone ? open_sheet : open_figure)(canvas, frame, top + frame->height);
    if (*canvas->stamp.text)
        markup(canvas->out, "<text class='stamp' x='%d' y='14'>%s</text>\n",
               frame->has_axis ? -AXIS_MARGIN : 0, canvas->stamp.text);
    markup(canvas->out, "<g transform='translate(0 %d)'>\n", top);
    return true;
}

static void end(const struct canvas *canvas)
{
    (void)fputs(canvas->is_standalone ? "</g></svg></svg>\n" : "</g></svg></div></figure>\n",
                canvas->out);
}

static void draw_segment(FILE *out, const char *style, double x1, double y1, double x2, double y2)
{
    markup(out, "<line class='%s' x1='%.2f%%' y1='%.1f' x2='%.2f%%' y2='%.1f'/>", style, x1, y1, x2,
           y2);
}

static double greatest(const struct bar *bars, size_t count)
{
    double most = 0;

    for (size_t i = 0; i < count; i++)
        most = fmax(most, fmax(bars[i].value, bars[i].high));
    return most;
}

static void draw_bar(FILE *out, const struct bar *bar, const struct axis *axis, int top)
{
    markup(out, "<g><title>%s: %s</title><text y='%d'><tspan class='strong'>%s</tspan>",
           bar->name.text, bar->text.text, top + 14,
           label_shortened(bar->name.text, NAME_CHARACTERS).text);
    markup(out, "<tspan class='%s %s' dx='8'>%s</tspan></text>", bar->is_flagged ? "alarm" : "soft",
           bar->is_flagged && strlen(bar->name.text) <= SHORT_NAME_BYTES ? "" : "aside",
           bar->remark.text);
    markup(out, "<text class='strong end' x='100%%' y='%d'>%s</text>", top + 14, bar->text.text);
    markup(out, "<rect class='track' y='%d' width='100%%' height='16' rx='3'/>", top + 21);
    markup(out, "<rect class='bar c%d %s' y='%d' width='%.2f%%' height='16' rx='3'/>", bar->colour,
           bar->is_flagged ? "flagged" : "", top + 21, axis_percent(axis, bar->value));
    if (bar->high > bar->low) {
        double low = axis_percent(axis, bar->low);
        double high = axis_percent(axis, bar->high);

        draw_segment(out, "whisker", low, top + 29, high, top + 29);
        draw_segment(out, "whisker", low, top + 25, low, top + 33);
        draw_segment(out, "whisker", high, top + 25, high, top + 33);
    }
    markup(out, "</g>\n");
}

void chart_bars(struct canvas *canvas, const struct heading *heading, const struct bar *bars,
                size_t count, double full)
{
    const struct axis axis = {.high = fmax(full, greatest(bars, count))};

    if (count == 0 || !begin(canvas, &(struct frame){*heading, (int)count * BAR_PITCH - 6}))
        return;
    for (size_t i = 0; i < count; i++)
        draw_bar(canvas->out, &bars[i], &axis, (int)i * BAR_PITCH);
    end(canvas);
}

static double height_of(const struct axis *axis, double value)
{
    return PLOT_HEIGHT * (1 - axis_percent(axis, value) / 100);
}

static void draw_levels(FILE *out, const struct axis *axis)
{
    for (size_t i = 0; i < axis->count; i++) {
        double y = height_of(axis, axis->ticks[i].value);

        draw_segment(out, i == 0 ? "base" : "rule", 0, y, 100, y);
        markup(out, "<text class='tick end' x='-8' y='%.1f'>%s</text>\n", y + 4,
               axis->ticks[i].label.text);
    }
}

void chart_columns(struct canvas *canvas, const struct heading *heading, const struct bar *bars,
                   size_t count, const char *unit)
{
    FILE *out = canvas->out;
    struct axis axis;

    if (count == 0 || !begin(canvas, &(struct frame){*heading, PLOT_HEIGHT + 26, true}))
        return;
    double pitch = 100 / (double)count;
    axis_linear(&axis, greatest(bars, count), unit);
    draw_levels(out, &axis);
    for (size_t i = 0; i < count; i++) {
        const struct bar *bar = &bars[i];
        double middle = pitch * ((double)i + 0.5);
        double width = pitch * (count > 64 ? 1 : 0.8); /* gaps under a pixel wide only shimmer */
        double y = height_of(&axis, bar->value);

        markup(out,
               "<rect class='bar crisp c%d %s' x='%.3f%%' y='%.1f' width='%.3f%%' height='%.1f'>"
               "<title>%s: %s</title></rect>\n",
               bar->colour, bar->is_flagged ? "flagged" : "", middle - width / 2, y, width,
               PLOT_HEIGHT - y, bar->name.text, bar->text.text);
        if (bar->high > bar->low)
            draw_segment(out, "whisker", middle, height_of(&axis, bar->low), middle,
                         height_of(&axis, bar->high));
    }
    markup(out, "<text class='tick' y='%d'>%s</text>", PLOT_HEIGHT + 18,
           label_shortened(bars[0].name.text, 20).text);
    markup(out, "<text class='tick end' x='100%%' y='%d'>%s</text>\n", PLOT_HEIGHT + 18,
           label_shortened(bars[count - 1].name.text, 20).text);
    end(canvas);
}

static void draw_points(FILE *out, const struct plot *plot, const struct line *line)
{
    for (const struct point *point = line->points; point < line->points + line->count; point++)
        markup(out, "%.2f,%.1f ", axis_percent(&plot->x, point->x), height_of(&plot->y, point->y));
}

/* A polyline takes no percentages, so it is drawn in a box that is stretched to the width. */
static void draw_line(FILE *out, const struct plot *plot, const struct line *line)
{
    markup(out, "<svg height='%d' viewBox='0 0 100 %d' preserveAspectRatio='none'>", PLOT_HEIGHT,
           PLOT_HEIGHT);
    if (line->is_filled) {
        markup(out, "<polygon class='area c%d' points='%.2f,%d ", line->colour,
               axis_percent(&plot->x, line->points[0].x), PLOT_HEIGHT);
        draw_points(out, plot, line);
        markup(out, "%.2f,%d'/>", axis_percent(&plot->x, line->points[line->count - 1].x),
               PLOT_HEIGHT);
    }
    markup(out, "<polyline class='curve c%d %s' points='", line->colour,
           line->is_dashed ? "dashed" : "");
    draw_points(out, plot, line);
    markup(out, "'/></svg>\n");
    for (size_t i = 0; line->has_dots && i < line->count; i++) {
        const struct point *point = &line->points[i];
        double x = axis_percent(&plot->x, point->x);
        double y = height_of(&plot->y, point->y);

        if (point->high > point->low)
            draw_segment(out, "whisker", x, height_of(&plot->y, point->low), x,
                         height_of(&plot->y, point->high));
        markup(out, "<circle class='c%d' cx='%.2f%%' cy='%.1f' r='3'/>", line->colour, x, y);
        if (point->is_flagged)
            markup(out, "<circle class='ring' cx='%.2f%%' cy='%.1f' r='8'/>", x, y);
    }
}

void chart_lines(struct canvas *canvas, const struct heading *heading, const struct plot *plot)
{
    int height = PLOT_HEIGHT + (*plot->x_title.text ? 44 : 26);
    FILE *out = canvas->out;

    if (plot->count == 0 || !begin(canvas, &(struct frame){*heading, height, true, plot}))
        return;
    draw_levels(out, &plot->y);
    for (size_t i = 0; i < plot->x.count; i++) {
        double x = axis_percent(&plot->x, plot->x.ticks[i].value);

        draw_segment(out, "base", x, PLOT_HEIGHT, x, PLOT_HEIGHT + 4);
        markup(out, "<text class='tick middle' x='%.2f%%' y='%d'>%s</text>\n", x, PLOT_HEIGHT + 18,
               plot->x.ticks[i].label.text);
    }
    markup(out, "<text class='tick middle' x='50%%' y='%d'>%s</text>\n", PLOT_HEIGHT + 38,
           plot->x_title.text);
    for (size_t i = 0; i < plot->count; i++)
        if (plot->lines[i].count > 0)
            draw_line(out, plot, &plot->lines[i]);
    end(canvas);
}

static const char *name_at(const json_t *names, size_t index)
{
    return json_string_value(json_array_get(names, index)) ?: "";
}

void chart_grid(struct canvas *canvas, const struct heading *heading, const json_t *rows,
                const json_t *columns, const struct cell *cells, size_t count)
{
    const double left = 18; /* percent: with the axis's margin, room for the names of the rows */
    size_t down = json_array_size(rows);
    size_t across = json_array_size(columns);
    struct axis shade = {0};
    FILE *out = canvas->out;

    if (count == 0)
        return;
    double height = fmin(GRID_PITCH, GRID_HEIGHT_MAX / (double)down);
    double width = (100 - left) / (double)across;
    double fill = across > 32 ? 1 : 0.94;
    if (!begin(canvas, &(struct frame){*heading, (int)(height * (double)down) + 24, true}))
        return;
    for (size_t i = 0; i < count; i++)
        shade.high = fmax(shade.high, cells[i].value);
    for (const struct cell *cell = cells; cell < cells + count; cell++) {
        struct label value = label_number(COLUMN_FIGURE, cell->value);
        double x = left + width * (double)cell->column;
        double y = height * (double)cell->row;

        markup(out,
               "<rect class='crisp %s' x='%.2f%%' y='%.1f' width='%.2f%%' height='%.1f' "
               "opacity='%.2f'><title>%s to %s: %s</title></rect>\n",
               cell->is_flagged ? "flagged" : "c1", x, y, width * fill, height * fill,
               cell->is_flagged ? 0.6 : 0.08 + 0.0047 * axis_percent(&shade, cell->value),
               name_at(rows, cell->row), name_at(columns, cell->column), value.text);
        if (across <= GRID_NAMES_MAX && height >= 16)
            markup(out, "<text class='middle' x='%.2f%%' y='%.1f'>%s</text>", x + width * fill / 2,
                   y + height / 2 + 4, value.text);
    }
    for (size_t i = 0; i < down; i += (size_t)ceil(16 / height))
        markup(out, "<text class='tick end' x='%g%%' y='%.1f'>%s</text>\n", left - 2,
               height * ((double)i + 0.5) + 4, label_shortened(name_at(rows, i), 15).text);
    for (size_t i = 0; i < across; i += (across + 2) / 3)
        markup(out, "<text class='tick middle' x='%.2f%%' y='%.1f'>%s</text>\n",
               left + width * ((double)i + 0.5), height * (double)down + 16,
               label_shortened(name_at(columns, i), across > 2 ? 11 : 15).text);
    end(canvas);
}
