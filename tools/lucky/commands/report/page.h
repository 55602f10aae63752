/* Makes a report into one HTML page, which has no scripts and refers to no other file. */
#pragma once

#include "tools/lucky/commands/report/rows.h"

/* Returns the page, which the caller frees, or NULL if out of memory. */
char *lk_report_page(const lk_report *report, lk_error *error);
