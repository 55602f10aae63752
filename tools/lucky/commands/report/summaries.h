/* The tables that sum up a report, for the terminal and the page alike. */
#pragma once

#include "tools/lucky/commands/report/rows.h"
#include "tools/lucky/commands/report/table.h"

/* A row for each channel and day, and their total if there are several. */
lk_table lk_table_of_days(const lk_report *report);

/* Each takes one channel's rows, in the order of `report->sorted`. */
lk_table lk_table_of_targets(const lk_report *report, lk_rows channel);
lk_table lk_table_of_best(const lk_report *report, lk_rows channel);
lk_table lk_table_of_gaps(const lk_report *report, lk_rows channel);

/* How many of a channel's bursts are shown as its best. */
enum { LK_BEST_BURSTS = 4 };

/* Whether a channel's rows are of several days, so that their times need dates. */
bool lk_rows_span_days(lk_rows channel);

/* Returns the median r0, or else lambda / r0, with its unit. */
lk_label lk_label_seeing(const lk_report *report, lk_rows rows);

/* Prints all the tables on standard output. */
void lk_report_print_tables(const lk_report *report);
