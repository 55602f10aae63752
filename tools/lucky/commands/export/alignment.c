#include "tools/lucky/commands/export/alignment.h"

#include <stdlib.h>

#include "daemon/config/settings.h"
#include "daemon/pipeline/bayer.h"
#include "tools/lucky/commands/export/scene_tracker.h"
#include "tools/lucky/display.h"

enum { TRACKED_COLOUR = 1 /* green, in the commonest patterns */ };

static bool track(lk_movie_aligner *self, lk_scene_tracker *tracker, float *image, lk_error *error)
{
    for (int i = 0; i < self->count; i++) {
        lk_show_progress("images aligned", i, self->count);
        if (!self->read(self->context, i, image, error))
            return false;
        if (self->bayer)
            lk_bayer_extract_plane(self->colour, image, self->shape, TRACKED_COLOUR);
        self->unmatched +=
            !lk_scene_tracker_add(tracker, self->bayer ? self->colour : image, &self->shifts[i]);
    }
    return true;
}

static bool find_shifts(lk_movie_aligner *self, lk_error *error)
{
    const lk_format format = {self->shape, LK_FLOAT32};
    lk_scene_tracker *tracker =
        lk_scene_tracker_new(self->bayer ? lk_bayer_plane_shape(self->shape) : self->shape, error);
    float *image = tracker ? lk_alloc_zeroed(lk_format_bytes(format), error) : NULL;
    const bool ok = image && track(self, tracker, image, error);
    free(image);
    lk_scene_tracker_free(tracker);
    return ok;
}

/* The scene is held at its mean position, which leaves the narrowest margins. */
static void centre(lk_movie_aligner *self)
{
    lk_shift mean = {0};
    for (int i = 0; i < self->count; i++) {
        mean.rows += self->shifts[i].rows / self->count;
        mean.cols += self->shifts[i].cols / self->count;
    }
    for (lk_shift *shift = self->shifts; shift < self->shifts + self->count; shift++)
        *shift = (lk_shift){fmax(fmin(shift->rows - mean.rows, LK_MAX_SIDE), -LK_MAX_SIDE),
                            fmax(fmin(shift->cols - mean.cols, LK_MAX_SIDE), -LK_MAX_SIDE)};
}

static bool make_stacker(const lk_device *device, void *context, lk_error *error)
{
    lk_movie_aligner *self = context;
    self->stacker =
        lk_stacker_new(device->backend, &(lk_post_params){0},
                       self->bayer ? lk_bayer_plane_shape(self->shape) : self->shape, error);
    return self->stacker != NULL;
}

bool lk_movie_aligner_open(lk_movie_aligner *self, lk_error *error)
{
    static lk_settings settings;
    lk_settings_init(&settings);
    settings.backend = LK_CPU;
    self->bayer &= LK_MIN(self->shape.rows, self->shape.cols) > 1;
    self->shifts = calloc(self->count, sizeof *self->shifts);
    self->colour = self->bayer ? malloc(lk_bayer_scratch_bytes(self->shape)) : NULL;
    if (!self->shifts || (self->bayer && !self->colour))
        return lk_fail_memory(error);
    if (!find_shifts(self, error))
        return false;
    centre(self);
    return lk_open_device(&self->device, &settings, make_stacker, self, error);
}

void lk_movie_aligner_close(lk_movie_aligner *self)
{
    lk_stacker_free(self->stacker);
    lk_device_close(&self->device);
    free(self->colour);
    free(self->shifts);
}

/* The stack of a single frame is that frame, moved with the stack's own interpolation. */
static bool move_plane(lk_stacker *stacker, float *plane, lk_shift shift, lk_error *error)
{
    lk_stacker_reset(stacker);
    return lk_stacker_add(stacker, plane, shift, (lk_brightness){1, 0}, error) &&
           lk_stacker_finish(stacker, plane, error);
}

bool lk_movie_aligner_move(lk_movie_aligner *self, int number, float *pixels, lk_error *error)
{
    const lk_shift shift = self->shifts[number];
    if (!self->bayer)
        return move_plane(self->stacker, pixels, shift, error);
    for (int colour = 0; colour < LK_BAYER_COLOURS; colour++) {
        lk_bayer_extract_plane(self->colour, pixels, self->shape, colour);
        if (!move_plane(self->stacker, self->colour, shift, error))
            return false;
        lk_bayer_insert_plane(self->colour, pixels, self->shape, colour);
    }
    return true;
}
