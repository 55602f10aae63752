/*
 * The parameters of a simulation: scene, air, telescope, sensor and glitches. They are plain values
 * that any thread may read. docs/reference/simulator.md gives the model behind each.
 */
#pragma once

#include "daemon/pipeline/frame.h"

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

/* Ends with NULL. Each name after "none" is the reason that screening should give. */
extern const char *const lk_glitch_names[LK_GLITCH_KINDS + 1];

typedef struct lk_conditions {
    lk_format format;
    int frames; /* in a burst */
    int seed;
    int sensor_seed; /* chooses the sensor's flaws; -1 for `seed` */
    lk_kind kind;    /* A dark gets no light, and a flat the quiet Sun's, without any detail. */

    const char *scene;    /* the name of a built-in scene, or the path of a FITS file */
    double granule;       /* a granule's width, in units of lambda / D */
    double evolve_frames; /* the time in which fine detail changes; 0 for never */
    double flare;         /* the share of the frame that a flare saturates */

    double d_over_r0;        /* the median of the aperture over Fried's parameter */
    double r0_spread;        /* the standard deviation of the logarithm of r0 */
    double r0_memory_frames; /* the correlation time of r0 */
    double sampling;         /* pixels per lambda / D */
    double obstruction;      /* the central obstruction's diameter over the aperture's */
    double patch_pixels;     /* the distance over which the seeing changes; 0 for uniform */
    double jitter_pixels;    /* the telescope's own shake, rms along each axis */
    double drift_pixels;     /* the motion from a burst's first frame to its last */
    double correction;       /* the share of the low-order phase that adaptive optics removes */
    double cloud;            /* the largest share of its light that a frame loses */

    double electrons; /* in a pixel of the quiet Sun */
    double read_noise_electrons, bias_electrons;
    double pattern;    /* rms of the flat field */
    double hot_pixels; /* the share of all pixels that are hot */
    int cosmic_rays;   /* in each frame */
    int dust;          /* the number of specks */
    double mottle;     /* rms of the flat field's coarser grain */
    double fringes;    /* the amplitude of fringes in the flat field */
    double field_stop; /* the stop's diameter over the frame's shorter side; 0 for none */

    double glitches;       /* the probability that a frame has a glitch */
    unsigned glitch_kinds; /* a bit for each lk_glitch_kind that may happen */

    bool
        is_perfect; /* The frames show the same scene through the telescope alone, without noise. */
} lk_conditions;

typedef enum lk_preset { LK_BRIGHT, LK_FAINT, LK_CLOUD, LK_SENSOR, LK_PRESETS } lk_preset;

extern const char *const lk_preset_names[LK_PRESETS + 1];

/* Returns the default conditions, with the light and the sensor of `preset`. */
lk_conditions lk_conditions_of(lk_preset preset);

int lk_sensor_seed(const lk_conditions *self);

/* Removes the telescope's motion, the cloud, the sensor's flaws and the glitches. */
void lk_conditions_remove_flaws(lk_conditions *self);

/*
 * Light is computed on a grid of cells, at least two per lambda / D, so that nothing is aliased
 * before the pixels sum it. Returns the number of cells along a pixel's side.
 */
int lk_cells_per_pixel(const lk_conditions *self);
/* Returns the number of cells per lambda / D. */
double lk_cells_per_resolution(const lk_conditions *self);
