/* All that decides what a simulated camera sees. docs/simulator.md gives the model behind each. */
#pragma once

#include "kernels/base/image.h"

typedef enum lk_glitch_kind {
    LK_GLITCH_NONE,
    LK_GLITCH_BLANK,
    LK_GLITCH_SATURATED,
    LK_GLITCH_TORN,
    LK_GLITCH_FROZEN,
    LK_GLITCH_DIM,
    LK_GLITCH_OFF_TARGET,
    LK_GLITCH_KINDS
} lk_glitch_kind;

/* "none", then the reasons that screening should give, then NULL. */
extern const char *const lk_glitch_names[LK_GLITCH_KINDS + 1];

typedef struct lk_conditions {
    lk_format format;
    int frames; /* in a burst */
    int seed;

    const char *scene;    /* a built-in one's name, or a FITS file's path */
    double granule;       /* its width, in units of lambda / D */
    double evolve_frames; /* in which the fine detail changes; 0 for never */
    double flare;         /* the share of the frame that it saturates */

    double d_over_r0;        /* the median */
    double r0_spread;        /* the standard deviation of its logarithm */
    double r0_memory_frames; /* its correlation time */
    double sampling;         /* pixels per lambda / D */
    double patch_pixels;     /* over which the seeing changes; 0 for the same everywhere */
    double jitter_pixels;    /* the telescope's own shake, rms along each axis */
    double drift_pixels;     /* from the first frame of a burst to its last */
    double correction;       /* the share of the low-order phase that adaptive optics removes */
    double cloud;            /* the most light that a frame loses, as a share */

    double electrons; /* in a pixel of the quiet Sun */
    double read_noise_electrons, bias_electrons;
    double pattern;    /* rms of the flat field */
    double hot_pixels; /* as a share of all */
    int dust;          /* the number of specks */
    double mottle;     /* rms of the flat field's coarser grain */
    double fringes;    /* their amplitude in the flat field */
    double field_stop; /* its diameter over the frame's shorter side; 0 for none */

    double glitches;       /* the chance of one in each frame */
    unsigned glitch_kinds; /* a bit for each lk_glitch_kind that may happen */
} lk_conditions;

typedef enum lk_preset { LK_BRIGHT, LK_FAINT, LK_CLOUD, LK_SENSOR, LK_PRESETS } lk_preset;

extern const char *const lk_preset_names[LK_PRESETS + 1];

/* The defaults, in that light and with that sensor. */
lk_conditions lk_conditions_of(lk_preset preset);

/*
 * Light is worked out on cells, at least two per lambda / D, so that nothing is aliased before the
 * pixels add it up. This is how many lie along a pixel's side.
 */
int lk_cells_per_pixel(const lk_conditions *self);
/* Likewise along lambda / D. */
double lk_cells_per_resolution(const lk_conditions *self);
