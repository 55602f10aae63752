/* `lucky export` works on one day of one channel at a time. Only the main thread uses this. */
#pragma once

#include "tools/lucky/commands/export/picture.h"
#include "tools/lucky/input/stored_settings.h"

typedef enum lk_export_format { LK_AS_FITS, LK_AS_SER, LK_AS_TIFF, LK_AS_PNG } lk_export_format;

typedef struct lk_export_day {
    const char *out;
    lk_export_format format;
    const char *suffix; /* of the format's files */
    bool calibrated;
    lk_stored_settings *settings;
    const lk_output
        *output; /* of --config and --set, which may put the products outside the root */
    const lk_archive_burst *bursts; /* in time order */
    size_t count;
} lk_export_day;

/* Each prints a line for what it writes. It logs any failure, and then returns false. */
bool lk_export_frames(const lk_export_day *day);
bool lk_export_products(const lk_export_day *day, lk_stage stage);

/* Returns the path at which the archive would have a product. The file need not exist. */
lk_path lk_export_product_path(const lk_export_day *day, const lk_stored_burst *burst,
                               lk_stage stage, int group);
