/* Seeded bursts that are hard on a kernel, and their true scores. */
#pragma once

#include "kernels/base/metric.h"

typedef enum pattern {
    TEXTURE,  /* ordinary values */
    EXTREMES, /* the type's lowest and highest, at random */
    PEDESTAL, /* a few counts of detail on a huge level */
    HOLES,    /* NaN and infinities, and a frame of nothing else; floats only */
    FAINT,    /* near the smallest float; floats only */
    PATTERNS
} pattern;

extern const char *const pattern_names[PATTERNS];

/* Besides ordinary frames, a burst has one of each of these. */
enum { ABSENT_FRAME = 1, UNUSED_FRAME = 3, EMPTY_FRAME = 4, SAMPLE_FRAMES = 7 };
enum { SAMPLE_MOST_FRAMES = 227 };

typedef struct sample {
    lk_score_params params;
    lk_format format;
    int frames;
    char *pixels; /* the frames, without gaps, ending where an unreadable page begins */
    char *pages;  /* that hold them */
    size_t page_bytes;
    lk_cutout cutouts[SAMPLE_MOST_FRAMES]; /* zeroed, unless the recipe tracks */
    bool use[SAMPLE_MOST_FRAMES];
    lk_scores expected;
} sample;

/* The brightest pixels of the ordinary patterns reach this level. */
enum { SAMPLE_SATURATION = 175 };

/* A rough dark and flat, and a few masked pixels. */
lk_calibration *sample_calibration(lk_shape shape);

bool sample_make(sample *self, const lk_score_params *params, lk_format format, int frames,
                 pattern kind);
void sample_free(sample *self);
