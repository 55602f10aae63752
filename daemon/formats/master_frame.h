/*
 * Combines darks or flats into masters, for `lucky calibrate`, for the daemon's `latest`, and for a
 * calibration file of several frames. The frames are read twice and never held: first to sort them
 * by setup and to find the outliers (outlier_frames.h), and then to average them (clipped_mean.h).
 * Any thread may call these functions.
 */
#pragma once

#include "daemon/formats/master_setup.h"
#include "daemon/util/files.h"

/* A master flat has no dark subtracted until it is used; see flat_field.h. */
typedef struct lk_master_frame {
    lk_kind kind; /* LK_DARK or LK_FLAT */
    lk_master_setup setup;
    bool bayer;
    int frames;          /* how many were averaged */
    double noise;        /* of a typical pixel in one of them */
    float *pixels;       /* from malloc; NaN where it is unknown */
    bool *is_unreliable; /* from malloc, as in `lk_clipped_mean`; or NULL */
} lk_master_frame;

void lk_master_frame_free(lk_master_frame *self);

/* What became of the frames of one setup. */
typedef struct lk_master_result {
    lk_master_frame master; /* It has no `pixels` if the frames are unusable. */
    int group, group_count;
    lk_error remark; /* why they are unusable, or which of them were left out; or empty */
} lk_master_result;

typedef struct lk_master_source {
    lk_kind kind;
    int count;
    double saturation;  /* the setting `saturation`, or 0 */
    bool ignores_setup; /* All frames make one master. They must then have one shape. */
    /*
     * Sets the `format`, `pixel_layout`, `pixels`, `cards` and `index` of frame `number`, from 0.
     * They must last until the next call. A card that a frame omits keeps its value from the
     * previous frame, if that had a lower index.
     */
    bool (*read)(void *context, int number, lk_frame *frame, lk_error *error);
    /* Takes one result. To keep the master's `pixels` or `is_unreliable`, it sets them to NULL. */
    bool (*take)(void *context, lk_master_result *result, lk_error *error);
    void *context;
} lk_master_source;

/* Calls `take` for each setup among the frames. Fails if a callback does, or for lack of memory. */
bool lk_master_frames_combine(const lk_master_source *source, lk_error *error);

/*
 * Adds the frames of an `earlier` master of the same setup to `self`. Returns false and changes
 * nothing if the two differ by more than their single frames do.
 */
bool lk_master_frame_extend(lk_master_frame *self, const lk_master_frame *earlier);

/* Returns new clean cards that describe the master, or NULL if out of memory. */
json_t *lk_master_frame_cards(const lk_master_frame *self);

/* Atomically writes an image as the FITS file `path`. It takes `cards` over, and accepts NULL. */
bool lk_master_image_save(const lk_open_folders *in, const char *path, lk_view image, json_t *cards,
                          lk_save_mode mode, lk_error *error);

/* Reads a master that was saved with its `lk_master_frame_cards`. The error names the file. */
bool lk_master_frame_load(lk_master_frame *self, const char *path, lk_error *error);
