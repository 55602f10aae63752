/* Reads a stored frame back for a post-stage, and holds it against its manifest. */
#pragma once

#include <jansson.h>

#include "daemon/util/open_folders.h"
#include "daemon/util/worker.h"
#include "kernels/base/calibration.h"

typedef struct lk_source {
    const lk_open_folders *in;
    const char *path;
    const json_t *entry; /* of the manifest's `frames` */
    lk_format format;
    const lk_calibration *calibration; /* to apply, of that shape; or NULL */
    void *raw;                         /* room for the pixels as they are stored */
    float *plane;                      /* and for the result */
} lk_source;

typedef enum lk_source_result {
    LK_READ,
    LK_SPOILT,     /* it is gone, damaged or unfit for the calibration: waiting will not help */
    LK_UNREADABLE, /* for now */
} lk_source_result;

/* The deputy reads the pixels. With LK_READ, `cards` is a new object of the frame's keywords. */
lk_source_result lk_source_read(const lk_source *self, lk_worker *worker, json_t **cards,
                                lk_error *error);
