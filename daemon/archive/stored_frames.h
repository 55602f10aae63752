/*
 * Reads the frames of a stored burst in any order and from any layout, as they first arrived: with
 * their burst's id, run and kind, and their own index, time and cards. It changes no file. One
 * thread at a time may use an `lk_stored_frames`.
 */
#pragma once

#include "daemon/archive/stored_bursts.h"
#include "daemon/formats/fits/reader.h"

/* The channel of bursts that `lucky` made from files. */
#define LK_FILES_CHANNEL "files"

/* A zeroed one is closed. */
typedef struct lk_stored_frames {
    lk_manifest *manifest; /* with the frames' current paths */
    /* The caller may set this to keep the PRSTEPn cards that record luckyd's frame selection. */
    bool keeps_selection_step;

    lk_fits_reader *reader; /* It stays open for all the frames of a cube. */
    const char *reader_path;
    json_t *cards; /* of the frame that was read last */
    char *cards_text;
} lk_stored_frames;

/* Closes `self`, and reads the manifest of `burst`. The error names that file. */
bool lk_stored_frames_open(lk_stored_frames *self, const lk_stored_burst *burst, lk_error *error);
void lk_stored_frames_close(lk_stored_frames *self);

/*
 * Reads frame `index`, which must have a `path`, and checks it against its digest. With NULL for
 * `pixels`, only its header is read. The pointers in `frame` are valid until the next call. The
 * error names the file.
 */
bool lk_stored_frames_read(lk_stored_frames *self, int index, void *pixels, lk_frame *frame,
                           lk_error *error);

/* The frames that were kept in one group of a burst: its good frames, or else its unranked ones. */
typedef struct lk_kept_frames {
    int group; /* LK_NO_GROUP if the burst has only one */
    int count;
    int indices[LK_MAX_FRAMES]; /* rising */
} lk_kept_frames;

/* Advances `kept` to the next group that has such frames, or to the first if it is zeroed. */
bool lk_kept_frames_next(const lk_manifest *manifest, lk_kept_frames *kept);
