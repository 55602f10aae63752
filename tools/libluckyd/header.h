/* Writes the JSON header of an outgoing frame. Any thread may call these functions. */
#pragma once

#include "tools/libluckyd/burst_ids.h"
#include "tools/libluckyd/luckyd.h"

/*
 * Returns the header for `frame`, which the caller frees, or NULL if `frame` breaks the protocol's
 * limits. The daemon's own parser checks the header, and `checked` receives the burst, index,
 * count, format and kind that it read. The header's `run` is blank until `lk_header_set_run`.
 */
char *lk_header_make(const luckyd_frame *frame, lk_frame *checked, lk_error *error);

/* Writes `run` into a header from `lk_header_make`, in place. */
void lk_header_set_run(char *header, const char run[LK_RUN_SIZE]);
