/*
 * `lucky denoise`: runs one denoiser on every plane of a FITS or SER file, and writes the results
 * as one FITS file. It needs no archive. Runs on the main thread.
 */
#include <stdlib.h>
#include <sys/stat.h>

#include "daemon/formats/fits/wcs.h"
#include "daemon/formats/fits/writer.h"
#include "daemon/formats/reader.h"
#include "daemon/pipeline/bayer.h"
#include "daemon/pipeline/bayer_detection.h"
#include "daemon/post/product_cards.h"
#include "daemon/post/registration.h"
#include "daemon/util/files.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "kernels/post/denoiser.h"
#include "kernels/post/noise/precheck.h"
#include "tools/lucky/command.h"
#include "tools/lucky/display.h"

/* Planes are registered in batches of this many, which bounds the memory. */
enum { BATCH_PLANES = 64 };

typedef struct denoise_job {
    const char *in, *out;
    lk_stage method;
    const lk_post_params *post_params;
    lk_reader *reader;
    lk_backend *backend;
    lk_denoiser *denoiser;
    int planes;
    int unchanged; /* planes in which no noise was found */
    bool bayer;

    /* The batch of planes that was registered last. */
    int batch_first, batch_end;
    lk_alignment alignments[BATCH_PLANES];
    bool needs_partners; /* the result of `batch_needs_partners` */

    /* The plane that is being denoised. */
    lk_frame frame;
    void *raw;
    float *pixels;
    float *partner; /* for the noise estimate; NULL with one plane, or if the noise is given */
    float *colours; /* scratch memory for denoising a Bayer frame */
    lk_noise noise;
} denoise_job;

static bool read_plane(denoise_job *self, int number, float *pixels, lk_error *error)
{
    if (!lk_reader_read(self->reader, number, self->raw, &self->frame, error))
        return lk_fail_prefix(error, "%s", self->in);
    lk_pixels_to_floats(pixels, self->raw, self->frame.format);
    return true;
}

static lk_load_result read_for_registration(void *context, int number, void *raw, lk_error *error)
{
    const denoise_job *self = context;
    lk_frame frame = {.format = self->frame.format};
    return lk_reader_read(self->reader, self->batch_first + number, raw, &frame, error)
               ? LK_LOADED
               : LK_LOAD_FAILED;
}

/*
 * Registers the batch that starts at plane `first`. If that fails, its planes are denoised without
 * shifts, and a plane that cannot be read is reported when it is denoised.
 */
static void register_batch(denoise_job *self, int first)
{
    const int count = LK_MIN(self->planes - first, BATCH_PLANES);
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
static bool find_shift(const denoise_job *self, int from, int to, lk_shift *shift)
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
static bool batch_needs_partners(denoise_job *self)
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
static bool load_partner(denoise_job *self, int number, lk_partner *partner, lk_error *error)
{
    const int other = number > 0 ? number - 1 : 1;
    if (LK_MAX(number, other) < self->batch_end) {
        lk_pixels_to_floats(self->partner, self->raw, self->frame.format);
    } else {
        /* The last batch is a full one too, since few planes make a poor reference. */
        register_batch(self, LK_MIN(LK_MIN(number, other), LK_MAX(self->planes - BATCH_PLANES, 0)));
        self->needs_partners = batch_needs_partners(self);
        if (!read_plane(self, other, self->partner, error))
            return false;
    }
    partner->pixels = self->partner;
    partner->must_match = !find_shift(self, number, other, &partner->shift) && self->needs_partners;
    return true;
}

static bool denoise_plane(denoise_job *self, int number, lk_error *error)
{
    lk_show_progress("frames denoised", number, self->planes);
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

/*
 * Writes the header, from the cards of the first plane, which must be the one read last. Each plane
 * and each Bayer colour has its own noise, so only a single monochrome image gets the noise cards.
 */
static bool begin_file(const denoise_job *self, lk_fits_writer *writer, int fd, lk_error *error)
{
    const bool cube = self->planes > 1;
    json_t *source = json_loads(self->frame.cards, 0, NULL), *warnings = json_array();
    if (cube && !lk_reader_is_plain_cube(self->reader))
        lk_wcs_remove_extra_axes(source);
    json_t *cards = lk_denoised_cards(source, self->method, self->post_params,
                                      cube || self->bayer ? NULL : &self->noise, warnings);
    for (size_t i = 0; i < json_array_size(warnings); i++)
        lk_log(LK_WARNING, "%s: %s", self->in, json_string_value(json_array_get(warnings, i)));
    const bool ok = (cards || lk_fail_memory(error)) &&
                    lk_fits_begin(writer, fd, (lk_format){self->frame.format.shape, LK_FLOAT32},
                                  cube ? self->planes : 0, cards, error);
    json_decref(cards);
    json_decref(warnings);
    json_decref(source);
    return ok;
}

static bool write_planes(denoise_job *self, int fd, lk_error *error)
{
    lk_fits_writer writer;
    if (!denoise_plane(self, 0, error) || !begin_file(self, &writer, fd, error))
        return false;
    bool ok = true;
    for (int i = 0; ok && i < self->planes; i++)
        ok = (i == 0 || denoise_plane(self, i, error)) &&
             (lk_fits_add_plane(&writer, self->pixels, error) ||
              lk_fail_prefix(error, "cannot write %s", self->out));
    return lk_fits_end(&writer, ok, error);
}

/* Is called again with the CPU if `backend = "auto"` chose a GPU that lacks the memory. */
static bool make_denoiser(const lk_device *device, void *context, lk_error *error)
{
    denoise_job *self = context;
    const lk_shape whole = self->frame.format.shape;
    self->backend = device->backend;
    self->denoiser = lk_denoiser_new(self->backend, self->method, self->post_params,
                                     self->bayer ? lk_bayer_plane_shape(whole) : whole, error);
    return self->denoiser != NULL;
}

static bool save(denoise_job *self, lk_error *error)
{
    const lk_format format = self->frame.format;
    const size_t plane_bytes = lk_format_bytes((lk_format){format.shape, LK_FLOAT32});
    const bool allocated =
        (self->pixels = malloc(plane_bytes)) &&
        (self->planes == 1 || lk_noise_is_given(&self->post_params->noise) ||
         (self->partner = malloc(plane_bytes))) &&
        (!self->bayer || (self->colours = malloc(lk_bayer_scratch_bytes(format.shape))));
    int fd;
    const bool ok =
        (allocated || lk_fail_memory(error)) && (fd = lk_part_begin(NULL, self->out, error)) >= 0 &&
        lk_part_end(NULL, fd, write_planes(self, fd, error), self->out, LK_SAVE_NEW, error);
    lk_hide_progress();
    lk_denoiser_free(self->denoiser);
    free(self->colours);
    free(self->partner);
    free(self->pixels);
    return ok;
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat one, other;
    return stat(a, &one) == 0 && lstat(b, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

/* Sets `bayer` from the file's cards, or if they do not say, from the first frame's pixels. */
static bool find_bayer(denoise_job *self, lk_file_info file_info, lk_error *error)
{
    lk_frame first = {.format = file_info.format, .pixel_layout = file_info.pixel_layout};
    if (!(self->raw = malloc(lk_format_bytes(first.format))))
        return lk_fail_memory(error);
    if (!lk_reader_read(self->reader, 0, self->raw, &first, error))
        return false;
    lk_bayer_detect(&first);
    self->bayer =
        first.pixel_layout.bayer && LK_MIN(first.format.shape.rows, first.format.shape.cols) > 1;
    return !first.pixel_layout.unusable || lk_fail(error, "%s", first.pixel_layout.unusable);
}

static bool open_input(denoise_job *self, lk_read_options options, lk_error *error)
{
    if (lk_exists(self->out))
        return lk_fail(error, "%s exists already", self->out);
    if (is_same_file(self->in, lk_path_of("%s" LK_PART, self->out).text))
        return lk_fail(error, "%s would be written by way of %s; choose another name", self->out,
                       self->in);
    if (!(self->reader = lk_reader_open_planes(self->in, options, error)))
        return lk_fail_prefix(error, "%s", self->in);
    if (lk_reader_warning(self->reader))
        lk_log(LK_WARNING, "%s: %s", self->in, lk_reader_warning(self->reader));
    const lk_file_info file_info = lk_reader_file_info(self->reader);
    if (file_info.frames > INT32_MAX)
        return lk_fail(error, "%s has more than %d planes", self->in, INT32_MAX);
    self->frame.format = file_info.format;
    self->planes = (int)file_info.frames;
    return find_bayer(self, file_info, error) || lk_fail_prefix(error, "%s", self->in);
}

static bool denoise_file(denoise_job *self, const lk_settings *settings)
{
    lk_error error;
    lk_device device = {0};
    const bool saved = open_input(self, lk_settings_read_options(&settings->defaults), &error) &&
                       lk_open_device(&device, settings, make_denoiser, self, &error) &&
                       save(self, &error);
    const char *damage = saved ? lk_reader_damage(self->reader) : NULL;
    if (!saved)
        lk_log(LK_ERROR, "%s", error.text);
    if (damage)
        lk_log(LK_ERROR, "%s: %s; %s has the frames before that", self->in, damage, self->out);
    if (saved && self->unchanged)
        lk_log(LK_WARNING,
               "%s: %d of %d frames have no noise that shows against their range and their "
               "detail, and are unchanged",
               self->in, self->unchanged, self->planes);
    lk_device_close(&device);
    lk_reader_close(self->reader);
    free(self->raw);
    return saved && !damage;
}

static int run(const lk_args *args)
{
    const int method = lk_name_find(lk_stage_names, lk_args_get(args, "method"));
    if (method < 0 || method >= LK_DENOISERS)
        return lk_usage_error("--method must be wavelet, perona_malik or ksvd");
    const lk_settings *settings = lk_args_settings(args);
    if (!settings)
        return LK_EXIT_USAGE;
    denoise_job self = {args->operands[0], args->operands[1], method,
                        .post_params = &settings->defaults.post};
    return denoise_file(&self, settings) ? EXIT_SUCCESS : EXIT_FAILURE;
}

const lk_command lk_denoise_command = {
    .name = "denoise",
    .operands = "IN OUT --method NAME",
    .summary = "Denoise a FITS image or cube, or a SER capture",
    .details =
        "OUT is float32, and must not exist yet. The settings are those of the method's group\n"
        "and of `noise`, such as --set wavelet.levels=3 or --set noise.sigma=25. K-SVD learns\n"
        "its dictionary from a cube's first frame. In a cube, detail that a frame shares with the\n"
        "one before it, once they are registered, is not taken for noise.",
    .options =
        (const lk_option[]){
            {"method", "NAME", "wavelet, perona_malik or ksvd"},
            LK_SETTINGS_OPTIONS,
            {0},
        },
    .min_operands = 2,
    .max_operands = 2,
    .run = run,
};
