/*
 * Reads a SER capture, which is a header, the frames, and optionally a timestamp for each frame.
 * Pixel values are never rescaled. It recovers the frames of a capture that crashed, and finds the
 * byte order from the pixels. One thread at a time may use a reader.
 */
#pragma once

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
