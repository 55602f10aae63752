/*
 * The data of a report: a row for each burst, from its latest manifest and the sizes of its files.
 * Only the main thread calls these functions.
 */
#pragma once

#include "daemon/archive/stored_bursts.h"

/* The figures of a science burst that are plotted and summed up. */
typedef enum lk_figure {
    LK_FIGURE_R0,
    LK_FIGURE_LAMBDA_OVER_R0,
    LK_FIGURE_QUALITY,
    LK_FIGURE_LIGHT,
    LK_FIGURE_MOTION,
    LK_FIGURE_SATURATED, /* the percentage of pixels */
    LK_FIGURE_UNUSABLE,  /* the percentage of frames that are invalid or missing */
    LK_FIGURES
} lk_figure;

/* The sizes of files, in bytes. */
typedef struct lk_disk_use {
    int64_t good, bad, products;
} lk_disk_use;

typedef struct lk_report_row {
    const lk_stored_burst *burst;
    /* Why the whole manifest could not be read, or NULL. If set, the next six are unknown. */
    char *problem;
    char *run, *object; /* or NULL */
    lk_observation observation;
    int group_count; /* 1 for a burst without groups */
    /* Frames that the manifest lists as `deleted`, and frames whose listed file is missing. */
    int deleted, absent;
    lk_disk_use disk;

    double time_s;         /* since 1970; NaN if unknown */
    bool is_timed_by_file; /* Its frames have no time of day, so `time_s` is when it was stored. */
    double gap_s; /* from the science burst before it, if that is unusually long; otherwise 0 */
} lk_report_row;

/* Returns NaN if the figure is unknown, or the burst is not science. */
double lk_row_figure(const lk_report_row *row, lk_figure figure);

/* Some rows of a report. They are borrowed. */
typedef struct lk_rows {
    lk_report_row **at;
    size_t count;
} lk_rows;

typedef struct lk_report {
    lk_stored_bursts bursts; /* its `problems` include those of the rows */
    const lk_output *output; /* names the folders of products; with NULL they are in the root */
    lk_report_row *rows;     /* one for each of `bursts`, in that order */
    lk_rows sorted;          /* all the rows, by channel, day and time */
    /* Scratch memory, with an element for each row. */
    double *spare_values;
    lk_report_row **spare_rows;
} lk_report;

/*
 * Makes the rows. The caller has set `bursts` and `output`, and zeroed the rest. A manifest that
 * cannot be read is only added to the problems. `lk_report_free` must follow either way.
 */
bool lk_report_read(lk_report *self, lk_error *error);
void lk_report_free(lk_report *self);

/* Returns the path of a burst's product, as `lk_layout_product` does, or "" if there is none. */
lk_path lk_report_product(const lk_report *self, const lk_stored_burst *burst, lk_stage stage,
                          int number);

/* Returns the row that an element of `lk_rows` points to. */
static inline const lk_report_row *lk_row_at(const void *element)
{
    return *(lk_report_row *const *)element;
}

/* Compares two elements of `lk_rows`, for `qsort`. */
typedef int lk_row_order_function(const void *left, const void *right);
int lk_by_channel(const void *left, const void *right);
int lk_by_channel_and_day(const void *left, const void *right);

/*
 * Removes from `rest` the first row and those next to it that `order` finds equal, and puts them in
 * `run`. Returns false if `rest` is empty.
 */
bool lk_rows_take_run(lk_rows *rest, lk_row_order_function *order, lk_rows *run);

/* Returns `rows` in another order, in the report's scratch memory, until the next call. */
lk_rows lk_report_sort(const lk_report *self, lk_rows rows, lk_row_order_function *order);

/* Returns the median of a figure over the rows that have it, or NaN. */
double lk_report_median(const lk_report *self, lk_rows rows, lk_figure figure);

/* Sums over some rows. */
typedef struct lk_totals {
    int64_t bursts[LK_KINDS + 1]; /* by kind */
    int64_t frames[LK_VERDICTS], deleted, absent;
    lk_disk_use disk;
    double first_s, last_s; /* the times of the first and the last burst, or NaN */
    int64_t gaps;
    double gaps_s;
    int64_t timed_by_file, untimed;
} lk_totals;

lk_totals lk_totals_of(lk_rows rows);

static inline int64_t lk_disk_use_total(lk_disk_use self)
{
    return self.good + self.bad + self.products;
}

/* Works like `lk_report_sort` to give up to `max_count` of the best science bursts. */
lk_rows lk_report_best(const lk_report *self, lk_rows rows, size_t max_count);
