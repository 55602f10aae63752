#include "tools/simulator/conditions.h"

const char *const lk_glitch_names[LK_GLITCH_KINDS + 1] = {"none",   "blank", "saturated",  "torn",
                                                          "frozen", "dim",   "off target", NULL};

const char *const lk_preset_names[LK_PRESETS + 1] = {"bright", "faint", "cloud", "sensor", NULL};

static const struct {
    double electrons, cloud, pattern, hot_pixels;
} presets[LK_PRESETS] = {
    [LK_BRIGHT] = {.electrons = 20000},
    [LK_FAINT] = {.electrons = 300},
    [LK_CLOUD] = {.electrons = 5000, .cloud = 0.5},
    [LK_SENSOR] = {.electrons = 3000, .cloud = 0.1, .pattern = 0.02, .hot_pixels = 0.001},
};

lk_conditions lk_conditions_of(lk_preset preset)
{
    return (lk_conditions){
        .format = {{512, 512}, LK_UINT16},
        .frames = 100,
        .seed = 1,
        .sensor_seed = -1,
        .scene = "granulation",
        .granule = 16,
        .d_over_r0 = 5,
        .r0_spread = 0.2,
        .sampling = 2,
        .cloud = presets[preset].cloud,
        .electrons = presets[preset].electrons,
        .read_noise_electrons = 3,
        .bias_electrons = 100,
        .pattern = presets[preset].pattern,
        .hot_pixels = presets[preset].hot_pixels,
        .glitch_kinds = (1U << LK_GLITCH_KINDS) - 1 - (1U << LK_GLITCH_NONE),
    };
}

int lk_sensor_seed(const lk_conditions *self)
{
    return self->sensor_seed < 0 ? self->seed : self->sensor_seed;
}

void lk_conditions_remove_flaws(lk_conditions *self)
{
    self->patch_pixels = self->jitter_pixels = self->drift_pixels = self->cloud = 0;
    self->pattern = self->hot_pixels = self->mottle = self->fringes = self->glitches = 0;
    self->dust = self->cosmic_rays = 0;
}

int lk_cells_per_pixel(const lk_conditions *self)
{
    return (int)ceil(2 / self->sampling);
}

double lk_cells_per_resolution(const lk_conditions *self)
{
    return self->sampling * lk_cells_per_pixel(self);
}
