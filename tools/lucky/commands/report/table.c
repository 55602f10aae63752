#include "tools/lucky/commands/report/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>

#include "daemon/util/log.h"
#include "daemon/util/text.h"

lk_label lk_label_of(const char *format, ...)
{
    lk_label label;
    va_list args;
    va_start(args, format);
    vsnprintf(label.text, sizeof label.text, format, args);
    va_end(args);
    return label;
}

/* It is rounded first and then printed in full, so that 12345 does not become 1.23e+04. */
lk_label lk_label_number(double value, int digits, const char *unit)
{
    if (isnan(value))
        return lk_label_of("-");
    const double rounded = strtod(lk_label_of("%.*g", digits, value).text, NULL);
    return lk_label_of("%.10g%s%s", rounded, *unit ? " " : "", unit);
}

lk_label lk_label_count(int64_t count)
{
    const lk_label digits = lk_label_of("%" PRId64, count);
    lk_label label = {""};
    for (const char *digit = digits.text; *digit; digit++)
        lk_append(label.text, sizeof label.text, "%s%c",
                  digit > digits.text && strlen(digit) % 3 == 0 ? "," : "", *digit);
    return label;
}

lk_label lk_label_counted(int64_t count, const char *noun)
{
    return lk_label_of("%s %s%s", lk_label_count(count).text, noun, count == 1 ? "" : "s");
}

lk_label lk_label_size(int64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    double size = (double)bytes;
    int power = 0;
    for (; size >= 1000 && power < LK_LENGTH(units) - 1; power++)
        size /= 1024;
    return lk_label_number(size, 3, units[power]);
}

lk_label lk_label_duration(double seconds)
{
    const double whole_s = round(seconds), minutes = round(seconds / 60);
    if (isnan(seconds))
        return lk_label_of("-");
    if (whole_s < 60)
        return lk_label_of("%.0f s", whole_s);
    if (whole_s < 3600)
        return lk_label_of("%.0f min %02.0f s", floor(whole_s / 60), fmod(whole_s, 60));
    return lk_label_of("%.0f h %02.0f min", floor(minutes / 60), fmod(minutes, 60));
}

lk_label lk_label_time(double epoch_s, bool with_date)
{
    lk_label label = {"-"};
    struct tm parts;
    if (!isnan(epoch_s))
        strftime(label.text, sizeof label.text, with_date ? "%F %T" : "%T",
                 gmtime_r(&(time_t){(time_t)floor(epoch_s)}, &parts));
    return label;
}

lk_label lk_label_day(const char *day)
{
    return *day ? lk_label_of("%.4s-%.2s-%.2s", day, day + 4, day + 6) : lk_label_of("-");
}

void lk_html_print_text(FILE *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&\"'", *text))
            fprintf(out, "&#%d;", *text);
        else
            fputc(*text, out);
    }
}

lk_table lk_table_new(const lk_column *columns)
{
    return (lk_table){.columns = columns, .cells = json_array()};
}

void lk_table_add(lk_table *self, lk_label label)
{
    lk_table_add_text(self, label.text);
}

void lk_table_add_text(lk_table *self, const char *text)
{
    json_array_append_new(self->cells, lk_json_text(text));
}

static size_t column_count(const lk_table *self)
{
    size_t count = 1;
    while (self->columns[count].heading)
        count++;
    return count;
}

/* The headings are row 0. */
static const char *cell_at(const lk_table *self, size_t row, size_t column)
{
    const size_t at = (row - 1) * column_count(self) + column;
    return row ? json_string_value(json_array_get(self->cells, at)) : self->columns[column].heading;
}

static void print_row(const lk_table *self, size_t row, const int *widths, FILE *out)
{
    for (size_t column = 0; self->columns[column].heading; column++) {
        const char *text = cell_at(self, row, column);
        const bool is_left = self->columns[column].alignment == LK_LEFT;
        const int padding = widths[column] - (int)strlen(text);
        fprintf(out, "%s%*s", column ? "  " : "", is_left ? 0 : padding, "");
        lk_print_text(out, text);
        fprintf(out, "%*s", is_left && self->columns[column + 1].heading ? padding : 0, "");
    }
    fputc('\n', out);
}

void lk_table_print(lk_table self, const char *title, FILE *out)
{
    const size_t columns = column_count(&self), rows = json_array_size(self.cells) / columns;
    int widths[LK_MAX_COLUMNS] = {0};
    for (size_t row = 0; row <= rows; row++)
        for (size_t column = 0; column < columns; column++)
            widths[column] = LK_MAX(widths[column], (int)strlen(cell_at(&self, row, column)));
    if (rows > 0 && title)
        fprintf(out, "\n%s\n", title);
    for (size_t row = 0; rows > 0 && row <= rows; row++)
        print_row(&self, row, widths, out);
    if (self.note.text[0])
        fprintf(out, "%s\n", self.note.text);
    json_decref(self.cells);
}

static void print_html_row(const lk_table *self, size_t row, FILE *out)
{
    const char *tag = row ? "td" : "th";
    fputs("<tr>", out);
    for (size_t column = 0; self->columns[column].heading; column++) {
        fprintf(out, "<%s%s>", tag,
                self->columns[column].alignment == LK_LEFT ? " class=left" : "");
        lk_html_print_text(out, cell_at(self, row, column));
        fprintf(out, "</%s>", tag);
    }
    fputs("</tr>\n", out);
}

void lk_table_print_html(lk_table self, const char *title, FILE *out)
{
    const size_t rows = json_array_size(self.cells) / column_count(&self);
    if (rows > 0) {
        fputs("<div class=table>", out);
        if (title)
            fprintf(out, "<h3>%s</h3>", title);
        fputs("<table>\n", out);
        for (size_t row = 0; row <= rows; row++)
            print_html_row(&self, row, out);
        fprintf(out, "</table><p class=faint>%s</p></div>\n", self.note.text);
    }
    json_decref(self.cells);
}
