/* Prints a record of each burst on standard output, for programs and spreadsheets. */
#pragma once

#include "tools/lucky/commands/report/rows.h"

/* Each fails only if out of memory. JSON has an object on each line, and CSV the same members. */
bool lk_report_print_json(const lk_report *report, lk_error *error);
bool lk_report_print_csv(const lk_report *report, lk_error *error);
