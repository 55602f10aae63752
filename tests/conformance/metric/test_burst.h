/*
 * Generates reproducible bursts that are hard on a metric's kernels, with the reference's scores.
 */
#pragma once

#include "kernels/base/metric.h"

typedef enum pattern {
    TEXTURE,  /* The values are ordinary. */
    EXTREMES, /* Each pixel is the type's lowest or highest value, at random. */
    PEDESTAL, /* A few counts of detail lie on a huge level. */
    HOLES,    /* Some pixels, and one whole frame, are not finite. It is for floats only. */
    FAINT,    /* The values are near the smallest float. It is for floats only. */
    PATTERNS
} pattern;

extern const char *const pattern_names[PATTERNS];

/*
 * The indices of the special frames: ABSENT_FRAME is never measured, UNUSED_FRAME is measured but
 * not used, and EMPTY_FRAME is blank. A full burst has at least BURST_FRAMES.
 */
enum { ABSENT_FRAME = 1, UNUSED_FRAME = 3, EMPTY_FRAME = 4, BURST_FRAMES = 7 };
enum { BURST_MAX_FRAMES = 227 };

typedef struct test_burst {
    lk_score_params params;
    lk_format format;
    int frames;
    char *pixels; /* The frames lie here without gaps, and end where an unreadable page begins. */
    char *pages;  /* These `page_bytes` of whole pages hold `pixels`. */
    size_t page_bytes;
    lk_cutout cutouts[BURST_MAX_FRAMES]; /* They are zeroed unless `params.tracked` is set. */
    bool use[BURST_MAX_FRAMES];
    lk_scores expected;
} test_burst;

/* The brightest pixels of the ordinary patterns reach this level. */
enum { BURST_SATURATION = 175 };

/* Returns a noisy dark and flat with a few masked pixels. The caller drops it. */
lk_calibration *test_burst_calibration(lk_shape shape);

/* Generates the frames and computes `expected`. Returns false if out of memory. */
bool test_burst_init(test_burst *self, const lk_score_params *params, lk_format format, int frames,
                     pattern kind);
void test_burst_free(test_burst *self);
