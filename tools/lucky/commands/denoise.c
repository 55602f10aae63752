/*
 * `lucky denoise`: runs one denoiser on every plane of a FITS or SER file, and writes the results
 * as one FITS file. It needs no archive. Runs on the main thread.
 */
#include <stdlib.h>
#include <sys/stat.h>

#include "daemon/formats/fits/wcs.h"
#include "daemon/formats/fits/writer.h"
#include "daemon/post/cube_denoiser.h"
#include "daemon/post/product_cards.h"
#include "daemon/util/files.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/lucky/command.h"
#include "tools/lucky/display.h"

static bool denoise_plane(lk_cube_denoiser *self, int number, lk_error *error)
{
    lk_show_progress("frames denoised", number, self->planes);
    return lk_cube_denoiser_run(self, number, error);
}

/*
 * Writes the header, from the cards of the first plane, which must be the one read last. Each plane
 * and each Bayer colour has its own noise, so only a single monochrome image gets the noise cards.
 */
static bool begin_file(const lk_cube_denoiser *self, lk_fits_writer *writer, int fd,
                       lk_error *error)
{
    const bool cube = self->planes > 1;
    json_t *source = json_loads(self->frame.cards, 0, NULL), *warnings = json_array();
    if (cube && !lk_reader_is_plain_cube(self->reader))
        lk_wcs_remove_extra_axes(source);
    json_t *cards = lk_denoised_cards(source, self->method, self->post_params,
                                      cube || self->bayer ? NULL : &self->noise, warnings);
    for (size_t i = 0; i < json_array_size(warnings); i++)
        lk_log(LK_WARNING, "%s: %s", self->name, json_string_value(json_array_get(warnings, i)));
    const bool ok = (cards || lk_fail_memory(error)) &&
                    lk_fits_begin(writer, fd, (lk_format){self->frame.format.shape, LK_FLOAT32},
                                  cube ? self->planes : 0, cards, error);
    json_decref(cards);
    json_decref(warnings);
    json_decref(source);
    return ok;
}

static bool write_planes(lk_cube_denoiser *self, const char *out, int fd, lk_error *error)
{
    lk_fits_writer writer;
    if (!denoise_plane(self, 0, error) || !begin_file(self, &writer, fd, error))
        return false;
    bool ok = true;
    for (int i = 0; ok && i < self->planes; i++)
        ok = (i == 0 || denoise_plane(self, i, error)) &&
             (lk_fits_add_plane(&writer, self->pixels, error) ||
              lk_fail_prefix(error, "cannot write %s", out));
    return lk_fits_end(&writer, ok, error);
}

static bool save(lk_cube_denoiser *self, const char *out, lk_error *error)
{
    const int fd = lk_part_begin(NULL, out, error);
    const bool ok = fd >= 0 && lk_part_end(NULL, fd, write_planes(self, out, fd, error), out,
                                           LK_SAVE_NEW, error);
    lk_hide_progress();
    return ok;
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat one, other;
    return stat(a, &one) == 0 && lstat(b, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

static bool open_input(lk_cube_denoiser *self, const char *out, lk_read_options options,
                       lk_error *error)
{
    if (lk_exists(out))
        return lk_fail(error, "%s exists already", out);
    if (is_same_file(self->name, lk_path_of("%s" LK_PART, out).text))
        return lk_fail(error, "%s would be written by way of %s; choose another name", out,
                       self->name);
    if (!(self->reader = lk_reader_open_planes(self->name, options, error)))
        return lk_fail_prefix(error, "%s", self->name);
    if (lk_reader_warning(self->reader))
        lk_log(LK_WARNING, "%s: %s", self->name, lk_reader_warning(self->reader));
    return lk_cube_denoiser_open(self, error);
}

static bool denoise_file(lk_cube_denoiser *self, const char *out, const lk_settings *settings)
{
    lk_error error;
    lk_device device = {0};
    const bool saved =
        open_input(self, out, lk_settings_read_options(&settings->defaults), &error) &&
        lk_open_device(&device, settings, lk_cube_denoiser_prepare, self, &error) &&
        save(self, out, &error);
    const char *damage = saved ? lk_reader_damage(self->reader) : NULL;
    if (!saved)
        lk_log(LK_ERROR, "%s", error.text);
    if (damage)
        lk_log(LK_ERROR, "%s: %s; %s has the frames before that", self->name, damage, out);
    if (saved)
        lk_cube_denoiser_log_unchanged(self);
    lk_cube_denoiser_close(self);
    lk_device_close(&device);
    lk_reader_close(self->reader);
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
    lk_cube_denoiser self = {args->operands[0], method, .post_params = &settings->defaults.post};
    return denoise_file(&self, args->operands[1], settings) ? EXIT_SUCCESS : EXIT_FAILURE;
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
