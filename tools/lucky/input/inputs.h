/*
 * Divides input files into bursts and reads their frames. Consecutive single-frame files that are
 * alike form a sequence, a file of several frames is a sequence of its own, and each sequence is
 * cut into bursts of `frames`. A file that cannot be read is logged, and skipped from the point of
 * damage on. The bursts of archives come after those of files, each as it was stored. One thread at
 * a time may use an `lk_inputs`.
 */
#pragma once

#include "daemon/archive/stored_frames.h"
#include "daemon/formats/reader.h"
#include "tools/lucky/input/archive_input.h"

#define LK_INPUT_HELP                                                                     \
    "An INPUT is a FITS or SER file or a folder of them, in natural order. Consecutive\n" \
    "single-frame files of one folder, shape, filter, wavelength and exposure form a\n"   \
    "sequence, as do those whose wavelengths take turns. A file of several frames is\n"   \
    "one of its own. A sequence is cut into bursts of --frames.\n\n"                      \
    "An INPUT may also be an archive, whose bursts stay as they were stored.\n" LK_ARCHIVE_HELP

typedef struct lk_inputs lk_inputs;

/* Describes one burst of the inputs, and serves as the cursor of `lk_inputs_next`. */
typedef struct lk_input_burst {
    char id[LK_ID_SIZE]; /* made from its first file's name and its first plane */
    const char *source;  /* the first file; valid as long as the `lk_inputs` */
    lk_format format;
    lk_pixel_layout pixel_layout;
    int count;
    lk_digest stamp;             /* changes if the burst's pixels may have; see `lk_stamp_file` */
    lk_digest start_stamp;       /* changes if the first frame's pixels may have */
    bool is_stamped;             /* whether the two stamps are valid */
    size_t file;                 /* the index of its first file */
    int64_t plane;               /* its first frame within that file */
    size_t stored_bursts_passed; /* how many stored bursts the cursor has reached */
    /* NULL for a burst of files. Otherwise `source` is its manifest, and it has no stamps. */
    const lk_archive_burst *archived;
} lk_input_burst;

typedef struct lk_input_options {
    int frames; /* in a burst; 0 makes each sequence one burst */
    lk_read_options reading;
    lk_card_names group_by;
    const char *cache_folder;    /* or NULL to cache nothing and stamp no burst */
    const lk_args *args;         /* for `LK_ARCHIVE_OPTIONS` and --no-follow; or NULL */
    const lk_settings *settings; /* see `lk_archive_input_open`; or NULL */
} lk_input_options;

/* Lists `paths`, and reads each header that is not cached. Returns NULL if out of memory. */
lk_inputs *lk_inputs_open(char *const *paths, int count, lk_input_options options);
/* Frees `self`, and returns whether every input could be read. NULL gives false. */
bool lk_inputs_close(lk_inputs *self);

/* Logs why a file could not be read, and makes `lk_inputs_close` fail. Returns false. */
bool lk_inputs_report_error(lk_inputs *self, const char *path, const char *reason);

int64_t lk_inputs_frame_count(const lk_inputs *self);

/*
 * `start` is a burst of one frame. Returns a reference to the manifest of a stored burst that
 * starts with that frame, or NULL.
 */
typedef lk_manifest *lk_stored_burst_finder(lk_inputs *inputs, const lk_input_burst *start,
                                            void *context);

/*
 * Keeps the frames of each burst that is stored already together as one burst, even if new frames
 * have appeared around or among them. Only the other frames are cut every `frames`. Call this
 * before `lk_inputs_next`. Returns false if out of memory.
 */
bool lk_inputs_keep_stored_bursts(lk_inputs *self, lk_stored_burst_finder *find, void *context);

/* Advances `burst` to the next burst, or to the first if zeroed. Returns false at the end. */
bool lk_inputs_next(const lk_inputs *self, lk_input_burst *burst);

/* Describes a stored burst, which need not be among the inputs, as `lk_inputs_next` would. */
lk_input_burst lk_input_burst_of(const lk_archive_burst *archived);

/*
 * Returns the manifest of an `archived` burst, which is valid until another burst is read. On
 * failure it logs the reason and returns NULL.
 */
const lk_manifest *lk_inputs_manifest(lk_inputs *self, const lk_input_burst *burst);

/* Warns of the frames that an `archived` burst no longer has, or never had. */
void lk_inputs_warn_of_absent_frames(lk_inputs *self, const lk_input_burst *burst);

/*
 * Reads frame `index` of `burst` into `pixels`, and describes it in `frame`, whose strings are
 * valid until the next call. On failure it logs the reason, unless an archive has no file for it.
 */
bool lk_inputs_read(lk_inputs *self, const lk_input_burst *burst, int index, void *pixels,
                    lk_frame *frame);
