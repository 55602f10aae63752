#include "tools/lucky/commands/export/alignment.h"

#include <stdlib.h>

#include "daemon/config/settings.h"
#include "daemon/pipeline/bayer.h"
#include "tools/lucky/display.h"

/*
 * Images are registered in windows that are short enough to share a scene. The images that two
 * windows have in common tie them together.
 */
enum { WINDOW = 12, OVERLAP = 4 };

typedef struct window {
    const lk_movie_aligner *aligner;
    int first, count;
    lk_alignment found[WINDOW];
} window;

static lk_load_result read_in_window(void *context, int number, void *pixels, lk_error *error)
{
    const window *self = context;
    return self->aligner->read(self->aligner->context, self->first + number, pixels, error);
}

static bool register_window(window *self, lk_error *error)
{
    const lk_movie_aligner *aligner = self->aligner;
    const lk_registration_options options = {.backend = aligner->device.backend,
                                             .format = {aligner->shape, LK_FLOAT32},
                                             .bayer = aligner->bayer,
                                             .count = self->count,
                                             .read = read_in_window,
                                             .context = self};
    lk_registration *registration = lk_registration_new(&options, error);
    bool ok = registration != NULL;
    while (ok && !lk_registration_is_done(registration))
        ok = lk_registration_step(registration, error);
    for (int i = 0; ok && i < self->count; i++)
        self->found[i] = lk_registration_result(registration, i);
    lk_registration_free(registration);
    return ok;
}

/*
 * Returns what turns the window's shifts into the movie's, from its first `known` images. Without
 * one that both have placed, the scene is new, and the window's own origin is as good as any.
 */
static lk_shift offset_of(const window *self, const bool *placed, int known)
{
    lk_shift mean = {0};
    for (int i = 0, count = 0; i < known; i++) {
        if (!placed[self->first + i] || !self->found[i].placed)
            continue;
        const lk_shift shift = self->aligner->shifts[self->first + i];
        count++;
        mean.rows += (shift.rows - self->found[i].rows - mean.rows) / count;
        mean.cols += (shift.cols - self->found[i].cols - mean.cols) / count;
    }
    return mean;
}

static bool find_shifts(lk_movie_aligner *self, bool *placed, lk_error *error)
{
    for (int done = 0; done < self->count;) {
        lk_show_progress("images aligned", done, self->count);
        window each = {self, .count = LK_MIN(self->count, WINDOW)};
        each.first = LK_MIN(LK_MAX(done - OVERLAP, 0), self->count - each.count);
        if (!register_window(&each, error))
            return false;
        const lk_shift offset = offset_of(&each, placed, done - each.first);
        for (int i = each.first; i < each.first + each.count; i++) {
            const lk_alignment found = each.found[i - each.first];
            if (!placed[i] && found.placed)
                self->shifts[i] = (lk_shift){found.rows + offset.rows, found.cols + offset.cols};
            placed[i] |= found.placed;
        }
        done = each.first + each.count;
    }
    return true;
}

/* The scene is held at its mean position, which leaves the narrowest margins. */
static void centre(lk_movie_aligner *self, const bool *placed)
{
    lk_shift mean = {0};
    for (int i = 0, count = 0; i < self->count; i++) {
        self->unplaced += !placed[i];
        if (placed[i]) {
            mean.rows += (self->shifts[i].rows - mean.rows) / ++count;
            mean.cols += (self->shifts[i].cols - mean.cols) / count;
        }
    }
    for (int i = 0; i < self->count; i++) {
        const lk_shift own = {self->shifts[i].rows - mean.rows, self->shifts[i].cols - mean.cols};
        self->shifts[i] = placed[i] ? own : self->shifts[LK_MAX(i - 1, 0)];
    }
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
    bool *placed = calloc(self->count, sizeof *placed);
    const bool ok =
        ((self->shifts && placed && (self->colour || !self->bayer)) || lk_fail_memory(error)) &&
        lk_open_device(&self->device, &settings, make_stacker, self, error) &&
        (self->count == 1 || find_shifts(self, placed, error));
    if (ok && self->count > 1)
        centre(self, placed);
    free(placed);
    return ok;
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
    const double spacing = self->bayer ? 2 : 1; /* between the pixels of one colour */
    const lk_shift own = self->shifts[number],
                   shift = {fmax(fmin(own.rows, LK_MAX_SIDE), -LK_MAX_SIDE) / spacing,
                            fmax(fmin(own.cols, LK_MAX_SIDE), -LK_MAX_SIDE) / spacing};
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
