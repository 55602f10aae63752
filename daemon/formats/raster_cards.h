/* What a frame's cards (see fits/cards.h) say of how its pixels lie. */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

/* From BAYERPAT or COLORTYP, and ROWORDER. Takes any JSON, or NULL. */
lk_raster lk_raster_of(const json_t *cards);
