/* A table of text that can be printed on a terminal or as HTML, and the texts of its values. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "kernels/base/common.h"

/* A short text that is passed by value. */
typedef struct lk_label {
    char text[96];
} lk_label;

lk_label lk_label_of(const char *format, ...) LK_PRINTF(1, 2);

/* Those that take a double return "-" for NaN. */
lk_label lk_label_number(double value, int digits, const char *unit); /* "9.81 cm" */
lk_label lk_label_count(int64_t count);                               /* "12,345" */
lk_label lk_label_counted(int64_t count, const char *noun);           /* "1 gap", "2 gaps" */
lk_label lk_label_size(int64_t bytes);                                /* "1.25 GiB" */
lk_label lk_label_duration(double seconds);                           /* "2 h 05 min" */
lk_label lk_label_time(double epoch_s, bool with_date);               /* "02:15:00", in UTC */
lk_label lk_label_day(const char *day);                               /* "2026-03-14" */

/* Prints `text` so that HTML shows it as it is, within an element or a quoted attribute. */
void lk_html_print_text(FILE *out, const char *text);

enum { LK_MAX_COLUMNS = 20 };

typedef struct lk_column {
    const char *heading;
    enum { LK_LEFT, LK_RIGHT } alignment;
} lk_column;

typedef struct lk_table {
    /* Ends with a NULL `heading`. Only the last real column may have text that is not ASCII. */
    const lk_column *columns;
    json_t *cells; /* an array of strings, row after row */
    lk_label note; /* about the rows that were left out, or empty */
} lk_table;

lk_table lk_table_new(const lk_column *columns);

/* Each fills the next cell. */
void lk_table_add(lk_table *self, lk_label label);
void lk_table_add_text(lk_table *self, const char *text);

/* Each prints the table, unless it has no rows, and frees it. `title` may be NULL. */
void lk_table_print(lk_table self, const char *title, FILE *out);
void lk_table_print_html(lk_table self, const char *title, FILE *out);
