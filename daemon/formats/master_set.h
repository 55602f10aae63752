/*
 * A channel's latest master darks and flats, one for each setup, and the choice among them for a
 * burst. It is what `dark = "latest"` and `flat = "latest"` mean. The set turns each master into a
 * calibration as it is added, with its bad pixels masked, so that choosing reads no pixel. It
 * opens no file. One thread at a time may use a set, and may give its `lk_master_list` to others.
 */
#pragma once

#include "daemon/formats/master_frame.h"

enum { LK_MAX_MASTERS = 128 };

/* The masters as choosing needs them, the oldest first. A copy must be retained to be kept. */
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

/* The memory of the masters besides the latest dark and flat. A burst's cost has those two. */
size_t lk_master_list_further_bytes(const lk_master_list *self);

/* Chooses for bursts. Zero it at first, and drop `previous` at the end. */
typedef struct lk_master_choice {
    lk_calibration *previous; /* is returned again if it can be, as scoring keeps its plans by it */
    lk_error lack;            /* which master the latest choice did without; or empty */
} lk_master_choice;

/*
 * Returns a new reference to the calibration for frames of `setup`, or NULL if there is none.
 * `params` says which parts are LK_LATEST, and its calibration has the parts that are files.
 */
lk_calibration *lk_master_list_choose(const lk_master_list *self, const lk_channel_params *params,
                                      const lk_master_setup *setup, lk_master_choice *choice);

/*
 * A zeroed set is empty. Beyond LK_MAX_MASTERS, or beyond `max_further_bytes`, it drops its oldest
 * masters, but never its latest dark and flat.
 */
typedef struct lk_master_set {
    size_t max_further_bytes; /* The owner sets it, by `lk_memory_master_bytes`. */
    int dropped;              /* counts the masters that were dropped for those limits */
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
 * Sets the calibration of the settings that name files, or NULL. Its mask, and its dark if no
 * master has a flat's exposure, go into each flat. Fails if a flat becomes unusable and is dropped.
 */
bool lk_master_set_use_files(lk_master_set *self, lk_calibration *from_files, lk_error *error);

/*
 * Gives a new master its final pixels, before it is saved and added. If the set's master for that
 * setup is of the same `series`, and like it, the new one takes in its frames. Series 0 is never
 * extended. Fails for a flat that has no light, and for a dark that has.
 */
bool lk_master_set_prepare(const lk_master_set *self, lk_master_frame *master, int64_t series,
                           lk_error *error);

/*
 * Takes over the planes of `master`, even on failure, and puts it in place of any of its setup. A
 * new dark is also removed from the flats. It fails, too, if a flat is then found to have no light.
 */
bool lk_master_set_add(lk_master_set *self, lk_master_frame *master, const char *file,
                       int64_t series, lk_error *error);
