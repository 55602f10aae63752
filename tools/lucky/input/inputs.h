/*
 * Cuts files into bursts and reads their frames. Consecutive single-frame files that are alike form
 * a sequence, a file of several frames is one of its own, and a sequence is cut every `frames`. A
 * file that cannot be read is named in the log and passed over, from the damage on.
 */
#pragma once

#include <jansson.h>

#include "daemon/formats/reader.h"

#define LK_INPUT_HELP                                                                     \
    "An INPUT is a FITS or SER file or a folder of them, in natural order. Consecutive\n" \
    "single-frame files of one folder, shape, filter, wavelength and exposure form a\n"   \
    "sequence, as do those whose wavelengths take turns. A file of several frames is\n"   \
    "one of its own. A sequence is cut into bursts of --frames."

typedef struct lk_inputs lk_inputs;

typedef struct lk_input_burst {
    char id[LK_ID_SIZE]; /* from its first file and plane */
    const char *source;  /* that file; it lasts as long as the inputs */
    lk_format format;
    lk_raster raster;
    int count;
    lk_digest stamp;       /* of all that decides its pixels, if it has one; see memo.h */
    lk_digest start_stamp; /* likewise of its first frame */
    bool is_stamped;
    size_t file; /* where it starts */
    int64_t plane;
    size_t kept_cuts; /* how many of the cuts that lk_inputs_keep_cuts found lie up to it */
} lk_input_burst;

typedef struct lk_input_options {
    int frames; /* in a burst; with 0 a sequence is one */
    lk_read_options reading;
    lk_card_names group_by;
    const char *memos; /* their folder; or NULL to keep none, and stamp no burst */
} lk_input_options;

/* Reads every header that no memo knows. NULL if out of memory. */
lk_inputs *lk_inputs_open(char *const *paths, int count, lk_input_options options);
/* Returns whether every input could be read. */
bool lk_inputs_close(lk_inputs *self);

/* Logs why a file could not be read, which lk_inputs_close remembers. Returns false. */
bool lk_inputs_complain(lk_inputs *self, const char *path, const char *reason);

int64_t lk_inputs_frame_count(const lk_inputs *self);

/*
 * Given a burst of one frame, returns the manifest's `frames` of a stored burst that starts with
 * that frame, to be released; or NULL.
 */
typedef json_t *lk_stored_finder(lk_inputs *inputs, const lk_input_burst *start, void *context);

/*
 * Makes each burst that is stored already a burst again, whatever frames have come since around or
 * among its own. Only the rest are cut every `frames`. Call it first. False if out of memory.
 */
bool lk_inputs_keep_cuts(lk_inputs *self, lk_stored_finder *find, void *context);

/* Steps to the next burst; a zeroed one steps to the first. */
bool lk_inputs_next(const lk_inputs *self, lk_input_burst *burst);

/* Reads a frame into `pixels` and describes it, with text that lasts until the next call. */
bool lk_inputs_read(lk_inputs *self, const lk_input_burst *burst, int index, void *pixels,
                    lk_frame *frame);
