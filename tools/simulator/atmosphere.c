#include "tools/simulator/atmosphere.h"

#include <stdlib.h>

#include "tools/simulator/adaptive_optics.h"
#include "tools/simulator/anisoplanatism.h"
#include "tools/simulator/blur.h"
#include "tools/simulator/pupil.h"
#include "tools/simulator/turbulence.h"

static const struct {
    double ground_share;     /* of the phase's variance, common to the whole field */
    double psf_seeing_disks; /* the width of the PSF; wings beyond it wrap around */
    double min_psf_width;    /* in lambda / D */
    double tilt_rms;      /* along one axis at D / r0 = 1, in lambda / D, from Kolmogorov theory */
    double margin_sigmas; /* of the image motion that the scene's margin covers */
} model = {
    .ground_share = 0.5,
    .psf_seeing_disks = 8,
    .min_psf_width = 32,
    .tilt_rms = 0.43,
    .margin_sigmas = 5,
};

struct lk_atmosphere {
    const lk_conditions *conditions;
    const lk_scene *scene;
    lk_random r0_random, jitter_random;
    double r0_deviate;
    lk_turbulence *turbulence;
    lk_pupil *pupil;
    lk_plane modes; /* those that adaptive optics corrects; no rows without it */
    lk_plane phase, psf;

    /* This is used if the seeing is the same across the field. */
    lk_blur *blur;

    /* These are used if it varies. Every second node, each way, has its own high layer. */
    lk_anisoplanatism anisoplanatism;
    lk_plane layers; /* a phase screen in each row; the last is the ground layer */
};

static int psf_side(const lk_conditions *conditions)
{
    return lk_fast_fft_length(
        fmax(model.min_psf_width, model.psf_seeing_disks * conditions->d_over_r0) *
        lk_cells_per_resolution(conditions));
}

int lk_atmosphere_margin(const lk_conditions *conditions)
{
    const double tilt =
        model.tilt_rms * pow(conditions->d_over_r0, 5.0 / 6) * lk_cells_per_resolution(conditions);
    const double jitter = conditions->jitter_pixels * lk_cells_per_pixel(conditions);
    const double drift = conditions->drift_pixels * lk_cells_per_pixel(conditions);
    return psf_side(conditions) / 2 +
           (int)ceil(model.margin_sigmas * hypot(tilt, jitter) + drift / 2);
}

static bool open_field(lk_atmosphere *self, lk_error *error)
{
    const lk_plane *light = &self->scene->light;
    const double patch = self->conditions->patch_pixels * lk_cells_per_pixel(self->conditions);
    if (patch == 0) {
        self->blur = lk_blur_new(light->rows, light->cols, error);
        if (self->blur)
            lk_blur_load(self->blur, light, 0, 0);
        return self->blur != NULL;
    }
    const int rows = (int)fmax(round(light->rows / patch), 1);
    const int cols = (int)fmax(round(light->cols / patch), 1);
    return lk_anisoplanatism_open(&self->anisoplanatism, self->scene, 2 * rows, 2 * cols,
                                  self->psf.cols, error) &&
           lk_plane_open(&self->layers, rows * cols + 1, (int)lk_plane_count(&self->phase), error);
}

lk_atmosphere *lk_atmosphere_new(const lk_conditions *conditions, const lk_scene *scene,
                                 lk_error *error)
{
    lk_atmosphere *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->conditions = conditions;
    self->scene = scene;
    self->r0_random = lk_random_stream(conditions->seed, LK_RANDOM_R0, 0);
    self->r0_deviate = lk_random_normal(&self->r0_random);
    self->jitter_random = lk_random_stream(conditions->seed, LK_RANDOM_JITTER, 0);

    const int side = psf_side(conditions);
    const double sampling = lk_cells_per_resolution(conditions), diameter = side / sampling;
    const lk_random random = lk_random_stream(conditions->seed, LK_RANDOM_TURBULENCE, 0);
    if ((self->turbulence = lk_turbulence_new(diameter, random, error)) &&
        (self->pupil = lk_pupil_new(side, sampling, conditions->obstruction, error)) &&
        (conditions->correction == 0 ||
         lk_adaptive_optics_modes(&self->modes, lk_pupil_aperture(self->pupil), error)) &&
        lk_plane_open(&self->phase, (int)ceil(diameter), (int)ceil(diameter), error) &&
        lk_plane_open(&self->psf, side, side, error) && open_field(self, error))
        return self;
    lk_atmosphere_free(self);
    return NULL;
}

void lk_atmosphere_free(lk_atmosphere *self)
{
    if (!self)
        return;
    lk_plane_close(&self->layers);
    lk_anisoplanatism_close(&self->anisoplanatism);
    lk_blur_free(self->blur);
    lk_plane_close(&self->psf);
    lk_plane_close(&self->phase);
    lk_plane_close(&self->modes);
    lk_pupil_free(self->pupil);
    lk_turbulence_free(self->turbulence);
    free(self);
}

static double next_d_over_r0(lk_atmosphere *self)
{
    if (self->conditions->is_perfect)
        return 0;
    const double memory = self->conditions->r0_memory_frames;
    const double correlation = memory > 0 ? exp(-1 / memory) : 0;
    self->r0_deviate = correlation * self->r0_deviate +
                       sqrt(1 - correlation * correlation) * lk_random_normal(&self->r0_random);
    return self->conditions->d_over_r0 * exp(self->conditions->r0_spread * self->r0_deviate);
}

/* Applies adaptive optics to `phase`, and returns the image motion that is left, in cells. */
static lk_offset correct_and_find_tilt(lk_atmosphere *self)
{
    lk_adaptive_optics_correct(&self->modes, self->modes.rows, self->conditions->correction,
                               self->phase.cells);
    return lk_pupil_tilt(self->pupil, self->phase.cells);
}

/* Whole cells of the motion move the view, and the rest the PSF, so nothing is interpolated. */
static lk_offset expose_isoplanatic(lk_atmosphere *self, const lk_plane *changed, lk_offset jitter,
                                    lk_exposure *exposure)
{
    const float strength = (float)pow(exposure->d_over_r0, 5.0 / 6);
    lk_turbulence_draw(self->turbulence, self->phase.cells);
    for (size_t i = 0; i < lk_plane_count(&self->phase); i++)
        self->phase.cells[i] *= strength;
    const lk_offset tilt = correct_and_find_tilt(self);
    const lk_offset motion = {tilt.y + jitter.y, tilt.x + jitter.x};
    const lk_offset remainder = {jitter.y - round(motion.y), jitter.x - round(motion.x)};
    exposure->strehl = lk_pupil_psf(self->pupil, self->phase.cells, remainder, &self->psf);
    exposure->view.row -= (int)round(motion.y);
    exposure->view.col -= (int)round(motion.x);
    if (changed)
        lk_blur_load(self->blur, changed, 0, 0);
    exposure->light = lk_blur_apply(self->blur, &self->psf);
    return motion;
}

static void add_layer(lk_atmosphere *self, int layer, double weight)
{
    const float *screen = lk_plane_row(&self->layers, layer);
    for (int i = 0; i < self->layers.cols; i++)
        self->phase.cells[i] += (float)weight * screen[i];
}

/* Independent screens whose weights' squares add up to 1 make a Kolmogorov screen again. */
static void mix_layers(lk_atmosphere *self, int row, int col, double strength)
{
    const int rows = LK_MAX(self->anisoplanatism.warp.rows / 2, 1);
    const int cols = LK_MAX(self->anisoplanatism.warp.cols / 2, 1);
    const int down = rows > 1 ? 1 + row % 2 : 1, across = cols > 1 ? 1 + col % 2 : 1;
    lk_plane_clear(&self->phase);
    add_layer(self, rows * cols, strength * sqrt(model.ground_share));
    for (int i = 0; i < down; i++)
        for (int j = 0; j < across; j++)
            add_layer(self, (row / 2 + i) % rows * cols + (col / 2 + j) % cols,
                      strength * sqrt((1 - model.ground_share) / (down * across)));
}

static lk_offset expose_anisoplanatic(lk_atmosphere *self, const lk_plane *changed,
                                      lk_offset jitter, lk_exposure *exposure)
{
    const lk_plane *light = changed ? changed : &self->scene->light;
    lk_offset mean = {0};
    for (int i = 0; i < self->layers.rows; i++)
        lk_turbulence_draw(self->turbulence, lk_plane_row(&self->layers, i));

    for (int row = 0; row < self->anisoplanatism.warp.rows; row++) {
        for (int col = 0; col < self->anisoplanatism.warp.cols; col++) {
            mix_layers(self, row, col, pow(exposure->d_over_r0, 5.0 / 6));
            const lk_offset tilt = correct_and_find_tilt(self);
            const lk_offset motion = {tilt.y + jitter.y, tilt.x + jitter.x};
            const double strehl = lk_pupil_psf(self->pupil, self->phase.cells,
                                               (lk_offset){-tilt.y, -tilt.x}, &self->psf);
            lk_anisoplanatism_add(&self->anisoplanatism, light, row, col, &self->psf, motion);

            const double share = lk_plane_row(&self->anisoplanatism.shares, row)[col];
            exposure->strehl += share * strehl;
            mean = (lk_offset){mean.y + share * motion.y, mean.x + share * motion.x};
        }
    }
    exposure->light = lk_anisoplanatism_finish(&self->anisoplanatism);
    return mean;
}

/* Returns the drift in cells. Every burst follows one line, and is on target half way. */
static lk_offset drift_at(const lk_conditions *conditions, int64_t number)
{
    lk_random random = lk_random_stream(conditions->seed, LK_RANDOM_DRIFT, 0);
    const int last = conditions->frames - 1;
    const double share = ((double)(number % conditions->frames) - last / 2.0) / LK_MAX(last, 1);
    const double length = conditions->drift_pixels * lk_cells_per_pixel(conditions);
    return lk_offset_polar((lk_offset){0}, share * length, lk_random_uniform(&random, 0, 2 * M_PI));
}

lk_exposure lk_atmosphere_expose(lk_atmosphere *self, int64_t number, const lk_plane *changed)
{
    const int cells = lk_cells_per_pixel(self->conditions);
    lk_offset jitter;
    jitter.y = cells * self->conditions->jitter_pixels * lk_random_normal(&self->jitter_random);
    jitter.x = cells * self->conditions->jitter_pixels * lk_random_normal(&self->jitter_random);

    lk_exposure exposure = {.view = self->scene->view, .d_over_r0 = next_d_over_r0(self)};

    /* Whole cells of the drift move the view, so that a patch's blur and motion stay together. */
    const lk_offset drift = drift_at(self->conditions, number);
    const lk_offset whole = {round(drift.y), round(drift.x)};
    exposure.view.row -= (int)whole.y;
    exposure.view.col -= (int)whole.x;
    jitter.y += drift.y - whole.y;
    jitter.x += drift.x - whole.x;

    const lk_offset motion =
        (self->blur ? expose_isoplanatic : expose_anisoplanatic)(self, changed, jitter, &exposure);
    exposure.motion_pixels =
        (lk_offset){(whole.y + motion.y) / cells, (whole.x + motion.x) / cells};
    return exposure;
}
