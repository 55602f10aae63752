/*
 * Reads the frames of an input file, whether it is FITS or SER, or of an array in memory. One
 * thread at a time may use a reader. Error messages do not name the file.
 */
#pragma once

#include "daemon/formats/array.h"

typedef struct lk_read_options {
    lk_byte_order ser_order;       /* the setting `ser.byte_order` */
    size_t max_decompressed_bytes; /* limits a compressed FITS file, or the tiles of one frame */
    /* By `lk_image_role`: the array that is read in place of any file, or NULL. */
    const lk_array *arrays[LK_ROLE_AUXILIARY + 1];
} lk_read_options;

typedef struct lk_reader lk_reader;

/* Opens the images of one `role` in a file, or returns NULL. It refuses an RGB picture. */
lk_reader *lk_reader_open(const char *path, lk_image_role role, lk_read_options options,
                          lk_error *error);
/* Opens the frames of a file, and also accepts an RGB FITS picture, as one frame per colour. */
lk_reader *lk_reader_open_planes(const char *path, lk_read_options options, lk_error *error);
/* `self` may be NULL. */
void lk_reader_close(lk_reader *self);

lk_file_info lk_reader_file_info(const lk_reader *self);

/* Returns whether the first frame's cards also describe the third axis of a cube of all frames. */
bool lk_reader_is_plain_cube(const lk_reader *self);

/* The header values whose change from one file to the next ends a sequence of files. */
typedef struct lk_sequence_key {
    lk_setup setup;
    double burst; /* a number or hash for the BURST card that luckyd writes; only compare it */
} lk_sequence_key;

/* Reads the `lk_sequence_key` of the first frame, without parsing its whole header. */
bool lk_reader_sequence_key(lk_reader *self, const lk_card_names *group_by, lk_sequence_key *key,
                            lk_error *error);

/* Returns why frames at the end of the file may be lost, or NULL. The others are still valid. */
const char *lk_reader_damage(const lk_reader *self);

/* Returns a warning for the user, such as that a SER capture crashed, or NULL. */
const char *lk_reader_warning(const lk_reader *self);

/*
 * Reads frame `number`, from 0, into `pixels` in `frame->format`, whose type must be able to hold
 * the file's. It sets the `pixels`, `digest`, `time` and `cards` of `frame`. `cards` stays valid
 * until the next call.
 */
bool lk_reader_read(lk_reader *self, int64_t number, void *pixels, lk_frame *frame,
                    lk_error *error);
