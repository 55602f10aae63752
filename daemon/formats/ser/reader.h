/*
 * Reads a SER capture: a header of 178 bytes, the frames, and perhaps a timestamp for each. Values
 * are the file's own, never rescaled. The calls are those of daemon/formats/reader.h.
 */
#pragma once

#include "daemon/formats/reader.h"

typedef struct lk_ser_reader lk_ser_reader;

/* Takes the descriptor, even if it fails. */
lk_ser_reader *lk_ser_open(int fd, lk_byte_order order, lk_error *error);
void lk_ser_close(lk_ser_reader *self);

lk_contents lk_ser_contents(const lk_ser_reader *self);
const char *lk_ser_warning(const lk_ser_reader *self);
bool lk_ser_read(lk_ser_reader *self, int64_t number, void *pixels, lk_frame *frame,
                 lk_error *error);
