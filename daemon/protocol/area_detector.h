/*
 * What is particular to the headers of EPICS areaDetector's ZeroMQ plugin, and of other senders of
 * PSI's `array-1.0` and `chunk-1.0` formats.
 */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

/* Whether the header's `shape` begins with the columns, as the plugin's did before release 1.4. */
bool lk_area_detector_columns_first(const json_t *header);

/*
 * Adds to `cards`, an object that holds the attributes, what `timeStamp` and the colour attributes
 * say. Sets the frame's `time` if the stamp is a date, and its raster's `bayer` and `unusable`.
 */
void lk_area_detector_describe(const json_t *header, json_t *cards, lk_frame *frame);
