/* Makes the picture of a burst for the page, from whichever of its files are still there. */
#pragma once

#include "tools/lucky/commands/report/rows.h"
#include "tools/lucky/commands/report/table.h"

/*
 * Returns a cutout of the burst's reconstruction, or else of its stack or of its best frame that
 * can be read, as a new JSON string of a PNG file in base64; or NULL. `caption` says which it is.
 */
json_t *lk_report_picture(const lk_report *report, const lk_stored_burst *burst, lk_label *caption);
