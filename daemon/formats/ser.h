/*
 * Reads and writes a SER capture, which is a header, the frames, and optionally a timestamp for
 * each frame. Pixel values are never rescaled. It recovers the frames of a capture that crashed,
 * and finds the byte order from the pixels. One thread at a time may use a reader or a writer.
 */
#pragma once

#include <jansson.h>

#include "daemon/formats/file_info.h"

enum { LK_SER_HEADER_BYTES = 178 };

typedef struct lk_ser_reader lk_ser_reader;

/*
 * Takes ownership of `fd`, even if it fails and returns NULL. An `order` other than `LK_ORDER_AUTO`
 * overrides the detection of the byte order.
 */
lk_ser_reader *lk_ser_open(int fd, lk_byte_order order, lk_error *error);
/* `self` may be NULL. */
void lk_ser_close(lk_ser_reader *self);

lk_file_info lk_ser_file_info(const lk_ser_reader *self);

/* Returns a warning that the capture crashed or that its byte order is uncertain, or NULL. */
const char *lk_ser_warning(const lk_ser_reader *self);

/*
 * Reads frame `number` into `pixels` in `frame->format`, whose type must be able to hold the
 * file's. It sets the `pixels`, `digest`, `time` and `cards` of `frame`. `cards` stays valid until
 * the next call.
 */
bool lk_ser_read(lk_ser_reader *self, int64_t number, void *pixels, lk_frame *frame,
                 lk_error *error);

typedef struct lk_ser_writer {
    int fd; /* borrowed */
    size_t frame_bytes;
    int frames;
    int64_t *ticks; /* each frame's time, or 0 */
} lk_ser_writer;

/*
 * Begins a capture of uint8 or uint16 frames in the empty file `fd`. `pattern` is a Bayer pattern
 * such as RGGB, or empty. The clean `cards` give the observer, instrument and telescope.
 * `lk_ser_end` must follow either way.
 */
bool lk_ser_begin(lk_ser_writer *self, int fd, lk_format format, const char *pattern,
                  const json_t *cards, lk_error *error);

/* Appends a frame, top row first. `time` is in UTC, or empty. */
bool lk_ser_add(lk_ser_writer *self, const void *pixels, const char *time, lk_error *error);

/* Frees the writer. If `ok`, it first completes the file, with timestamps if no frame lacks one. */
bool lk_ser_end(lk_ser_writer *self, bool ok, lk_error *error);
