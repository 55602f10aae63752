/* The JSON header of a frame that is to be sent. */
#pragma once

#include "tools/libluckyd/burst_ids.h"
#include "tools/libluckyd/luckyd.h"

/*
 * Writes the header and checks it with the daemon's own reader. `read` gets the frame's burst,
 * index, count, format and kind. Returns text to free, in which lk_header_set_run must set the run.
 */
char *lk_header_make(const luckyd_frame *frame, lk_frame *read, lk_error *error);
void lk_header_set_run(char *header, const char run[LK_RUN_SIZE]);
