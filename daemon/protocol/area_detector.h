/*
 * Handles what is particular to the wire headers of EPICS areaDetector's ZeroMQ plugin, and of
 * other senders of PSI's `array-1.0` and `chunk-1.0` formats. Any thread may call these functions.
 */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

/* Returns whether the header's `shape` is [columns, rows], as the plugin's was before 1.4. */
bool lk_area_detector_columns_first(const json_t *header);

/*
 * Interprets the header's `timeStamp`, and the colour attributes that are already in the object
 * `cards`. It adds TIMESTMP and BAYERPAT to `cards`, sets `frame->time` if the stamp is a date, and
 * may set `bayer` or `unusable` in `frame->pixel_layout`.
 */
void lk_area_detector_describe(const json_t *header, json_t *cards, lk_frame *frame);
