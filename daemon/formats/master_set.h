/*
 * A channel's latest master darks and flats, one for each setup, and the choice among them for a
 * burst. It is what `dark = "latest"` and `flat = "latest"` mean. The set turns each master into a
 * calibration as it is added, with its bad pixels masked, so that choosing reads no pixel. It
 * opens no file. One thread at a time may use a set, and may give its `lk_master_list` to others.
 */
#pragma once

#include "daemon/formats/master_frame.h"

enum { LK_MAX_MASTERS = 128 };

/*
 * The masters that `lk_master_list_choose` picks from, the oldest first. To keep a copy of the
 * list, call `lk_master_list_retain`.
 */
typedef struct lk_master_list {
    int count;
    struct lk_listed_master {
        lk_kind kind;
        lk_master_setup setup;
        lk_calibration *maps; /* Its `files` name the master. */
    } at[LK_MAX_MASTERS];
} lk_master_list;

/* These take and drop a reference to each of `maps`. */
void lk_master_list_retain(const lk_master_list *self);
void lk_master_list_release(const lk_master_list *self);

/* The bytes of all masters but the latest dark and flat, which `lk_burst_cost` counts. */
size_t lk_master_list_extra_bytes(const lk_master_list *self);

/* The state of `lk_master_list_choose`. Zero it at first, and unref `previous` at the end. */
typedef struct lk_master_choice {
    /* The last result. It is reused for the same masters, so that the scorer reuses its plans. */
    lk_calibration *previous;
    lk_error missing; /* which master the last call could not find; or empty */
} lk_master_choice;

/*
 * Returns a new reference to the calibration for frames of `setup`, or NULL if there is none.
 * `params` says which parts are LK_LATEST, and its calibration has the parts that are files.
 */
lk_calibration *lk_master_list_choose(const lk_master_list *self, const lk_channel_params *params,
                                      const lk_master_setup *setup, lk_master_choice *choice);

/*
 * A zeroed set is empty. Beyond LK_MAX_MASTERS, or beyond `max_extra_bytes`, it drops its oldest
 * masters, but never its latest dark and flat.
 */
typedef struct lk_master_set {
    size_t max_extra_bytes; /* The owner sets it, by `lk_memory_master_bytes`. */
    int dropped;            /* counts the masters that were dropped for those limits */
    lk_master_list list;
    lk_master_frame masters[LK_MAX_MASTERS]; /* in the order of `list` */
    int64_t series[LK_MAX_MASTERS];          /* likewise; see `lk_master_set_prepare` */
    lk_calibration *from_files;
} lk_master_set;

/* Empties the set. */
void lk_master_set_clear(lk_master_set *self);

/* Returns the file that names master `number`. */
const char *lk_master_set_file(const lk_master_set *self, int number);

/*
 * Sets the calibration from the files that `dark`, `flat` and `mask` name, or NULL. Its mask is
 * applied to each flat, and so is its dark if no master dark has that flat's exposure. Fails if a
 * flat becomes unusable and is dropped.
 */
bool lk_master_set_use_files(lk_master_set *self, lk_calibration *from_files, lk_error *error);

/*
 * Finishes a new master's pixels, before it is saved and added. If the set has a similar master of
 * the same setup and `series` (see `lk_master_series`), the two are averaged into `master`. That
 * never happens for series 0. Fails for a flat without light, or a dark with light.
 */
bool lk_master_set_prepare(const lk_master_set *self, lk_master_frame *master, int64_t series,
                           lk_error *error);

/*
 * Takes over the planes of `master`, even on failure, and puts it in place of any of its setup. A
 * new dark is also removed from the flats. It fails, too, if a flat is then found to have no light.
 */
bool lk_master_set_add(lk_master_set *self, lk_master_frame *master, const char *file,
                       int64_t series, lk_error *error);
