#include "daemon/post/cube_denoiser.h"

#include <stdlib.h>

#include "daemon/pipeline/bayer.h"
#include "daemon/pipeline/bayer_detection.h"
#include "daemon/pipeline/pixel_range.h"
#include "daemon/post/registration.h"
#include "daemon/util/log.h"
#include "kernels/post/noise/precheck.h"

static lk_file_info describe_input(const lk_cube_denoiser *self)
{
    return self->reader
               ? lk_reader_file_info(self->reader)
               : (lk_file_info){self->stored->manifest->format, .frames = self->kept->count};
}

static bool read_raw(const lk_cube_denoiser *self, int number, void *raw, lk_frame *frame,
                     lk_error *error)
{
    return self->reader ? lk_reader_read(self->reader, number, raw, frame, error)
                        : lk_stored_frames_read(self->stored, self->kept->indices[number], raw,
                                                frame, error);
}

/* Sets `bayer` from the file's cards, or if they do not say, from the first frame's pixels. */
static bool find_bayer(lk_cube_denoiser *self, lk_file_info file_info, lk_error *error)
{
    lk_frame first = {.format = file_info.format, .pixel_layout = file_info.pixel_layout};
    if (!(self->raw = malloc(lk_format_bytes(first.format))))
        return lk_fail_memory(error);
    if (!read_raw(self, 0, self->raw, &first, error))
        return false;
    lk_bayer_detect(&first);
    self->bayer =
        first.pixel_layout.bayer && LK_MIN(first.format.shape.rows, first.format.shape.cols) > 1;
    return !first.pixel_layout.unusable || lk_fail(error, "%s", first.pixel_layout.unusable);
}

bool lk_cube_denoiser_open(lk_cube_denoiser *self, lk_error *error)
{
    const lk_file_info file_info = describe_input(self);
    const lk_shape shape = file_info.format.shape;
    if (file_info.frames > INT32_MAX)
        return lk_fail(error, "%s has more than %d planes", self->name, INT32_MAX);
    self->frame.format = file_info.format;
    self->planes = (int)file_info.frames;
    if (!find_bayer(self, file_info, error))
        return lk_fail_prefix(error, "%s", self->name);
    const size_t plane_bytes = lk_format_bytes((lk_format){shape, LK_FLOAT32});
    const bool allocated =
        (self->pixels = malloc(plane_bytes)) &&
        (self->planes == 1 || lk_noise_is_given(&self->post_params->noise) ||
         (self->partner = malloc(plane_bytes))) &&
        (!self->bayer || (self->colours = malloc(lk_bayer_scratch_bytes(shape))));
    return allocated || lk_fail_memory(error);
}

void lk_cube_denoiser_close(lk_cube_denoiser *self)
{
    lk_denoiser_free(self->denoiser);
    free(self->colours);
    free(self->partner);
    free(self->pixels);
    free(self->raw);
}

bool lk_cube_denoiser_prepare(const lk_device *device, void *context, lk_error *error)
{
    lk_cube_denoiser *self = context;
    const lk_shape whole = self->frame.format.shape;
    self->backend = device->backend;
    self->denoiser = lk_denoiser_new(self->backend, self->method, self->post_params,
                                     self->bayer ? lk_bayer_plane_shape(whole) : whole, error);
    return self->denoiser != NULL;
}

static bool read_plane(lk_cube_denoiser *self, int number, float *pixels, lk_error *error)
{
    if (!read_raw(self, number, self->raw, &self->frame, error) ||
        !lk_pixel_range_check(lk_view_of(self->raw, self->frame.format), error))
        return lk_fail_prefix(error, "%s", self->name);
    lk_pixels_to_floats(pixels, self->raw, self->frame.format);
    return true;
}

static lk_load_result read_for_registration(void *context, int number, void *raw, lk_error *error)
{
    const lk_cube_denoiser *self = context;
    lk_frame frame = {.format = self->frame.format};
    return read_raw(self, self->batch_first + number, raw, &frame, error) ? LK_LOADED
                                                                          : LK_LOAD_FAILED;
}

/*
 * Registers the batch that starts at plane `first`. If that fails, its planes are denoised without
 * shifts, and a plane that cannot be read is reported when it is denoised.
 */
static void register_batch(lk_cube_denoiser *self, int first)
{
    const int count = LK_MIN(self->planes - first, LK_BATCH_PLANES);
    self->batch_first = first;
    self->batch_end = first + count;
    const lk_registration_options options = {.backend = self->backend,
                                             .format = self->frame.format,
                                             .bayer = self->bayer,
                                             .count = count,
                                             .read = read_for_registration,
                                             .context = self};
    lk_error ignored;
    lk_registration *registration = lk_registration_new(&options, &ignored);
    bool ok = registration != NULL;
    while (ok && !lk_registration_is_done(registration))
        ok = lk_registration_step(registration, &ignored);
    for (int i = 0; i < count; i++)
        self->alignments[i] = ok ? lk_registration_result(registration, i) : (lk_alignment){0};
    lk_registration_free(registration);
}

/* Finds how far the scene moved between two planes. Returns false unless both were registered. */
static bool find_shift(const lk_cube_denoiser *self, int from, int to, lk_shift *shift)
{
    const lk_alignment start = self->alignments[from - self->batch_first];
    const lk_alignment end = self->alignments[to - self->batch_first];
    if (start.placed && end.placed)
        *shift = (lk_shift){end.rows - start.rows, end.cols - start.cols};
    return start.placed && end.placed;
}

/*
 * Whether the batch has a plane without a shift, and its scene has detail that one plane alone
 * would mistake for noise. Overwrites `pixels` and `partner`.
 */
static bool batch_needs_partners(lk_cube_denoiser *self)
{
    const int first = self->batch_first, count = self->batch_end - first;
    int placed = 0;
    while (placed < count && self->alignments[placed].placed)
        placed++;
    for (int i = first; placed < count && i < first + LK_MIN(count - 1, LK_PAIRS_TO_TRY); i++) {
        lk_shift shift;
        const lk_shift *known = find_shift(self, i, i + 1, &shift) ? &shift : NULL;
        lk_error ignored; /* a plane that cannot be read is reported when it is denoised */
        if (read_plane(self, i, self->pixels, &ignored) &&
            read_plane(self, i + 1, self->partner, &ignored) &&
            lk_frames_need_partners(self->pixels, self->partner, known, self->frame.format.shape,
                                    self->bayer))
            return true;
    }
    return false;
}

/* A plane's partner is the previous plane, which `raw` still holds. Plane 0 takes plane 1. */
static bool load_partner(lk_cube_denoiser *self, int number, lk_partner *partner, lk_error *error)
{
    const int other = number > 0 ? number - 1 : 1;
    if (LK_MAX(number, other) < self->batch_end) {
        lk_pixels_to_floats(self->partner, self->raw, self->frame.format);
    } else {
        /* The last batch is a full one too, since few planes make a poor reference. */
        register_batch(self,
                       LK_MIN(LK_MIN(number, other), LK_MAX(self->planes - LK_BATCH_PLANES, 0)));
        self->needs_partners = batch_needs_partners(self);
        if (!read_plane(self, other, self->partner, error))
            return false;
    }
    partner->pixels = self->partner;
    partner->must_match = !find_shift(self, number, other, &partner->shift) && self->needs_partners;
    return true;
}

bool lk_cube_denoiser_run(lk_cube_denoiser *self, int number, lk_error *error)
{
    lk_partner partner = {0};
    if (self->partner && !load_partner(self, number, &partner, error))
        return false;
    if (!read_plane(self, number, self->pixels, error))
        return false;
    if (self->bayer ? !lk_bayer_denoise(self->denoiser, self->frame.format.shape, self->pixels,
                                        partner, self->colours, &self->noise, error)
                    : !lk_denoiser_run(self->denoiser, self->pixels, partner, self->pixels,
                                       &self->noise, error))
        return false;
    self->unchanged += self->noise.sigma == 0;
    return true;
}

void lk_cube_denoiser_log_unchanged(const lk_cube_denoiser *self)
{
    if (self->unchanged)
        lk_log(LK_WARNING,
               "%s: %d of %d frames have no noise that shows against their range and their "
               "detail, and are unchanged",
               self->name, self->unchanged, self->planes);
}
