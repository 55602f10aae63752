/*
 * Reports of what the archive did to files besides storing a burst: recovering them after a crash,
 * and deleting them. The archive's functions append to a list, which the caller then logs and
 * publishes. A list belongs to one thread.
 */
#pragma once

#include "daemon/archive/layout.h"
#include "daemon/archive/manifest.h"

typedef enum lk_report_kind { LK_REPORT_RECOVERED, LK_REPORT_DELETED } lk_report_kind;

typedef struct lk_report {
    struct lk_report *next;
    lk_report_kind kind;
    int file_count; /* the length of `paths` or of `indices` */

    /* LK_REPORT_RECOVERED: the files of a burst that was never committed were moved to `folder`. */
    char channel[LK_ID_SIZE], name[LK_NAME_SIZE];
    lk_path folder;
    char **paths;

    /* LK_REPORT_DELETED: these frames were deleted, and `manifest` is the revision that says so. */
    lk_manifest *manifest;
    lk_deletion_cause cause;
    int *indices;
} lk_report;

/* A list of reports, the oldest first. A zeroed list is empty. */
typedef struct lk_reports {
    lk_report *first, *last;
} lk_reports;

/* Returns an empty report with space for `max_files` files, or NULL if out of memory. */
lk_report *lk_report_new(lk_report_kind kind, int max_files);
/* Frees the report with its paths, and drops its reference to `manifest`. Accepts NULL. */
void lk_report_free(lk_report *self);

/* Returns the `recovered` or `deleted` event, or NULL if out of memory. */
json_t *lk_report_event(const lk_report *self);
void lk_report_log(const lk_report *self);

/* The list takes ownership of `report`. */
void lk_reports_append(lk_reports *self, lk_report *report);
/* Frees every report and leaves the list empty. */
void lk_reports_clear(lk_reports *self);
