/*
 * `lucky denoise`: runs one denoiser on every plane of a FITS or SER file, and writes the results
 * as one FITS file. It does the same for the good frames of each burst of an archive. Runs on the
 * main thread.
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
#include "tools/lucky/output_file.h"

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
    if (cube && !(self->reader && lk_reader_is_plain_cube(self->reader)))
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

/* One run of the command on an archive. */
typedef struct archive_job {
    const lk_args *args;
    lk_stage method;
    const char *out;
    bool is_folder; /* `out` is a folder for a file of each burst. */
    lk_device device;
    lk_stored_frames frames;
    lk_settings settings; /* of the current burst's channel */
} archive_job;

static bool denoise_group(archive_job *job, const lk_stored_burst *burst,
                          const lk_kept_frames *kept, lk_error *error)
{
    const lk_path label = lk_stored_burst_label(burst),
                  out = job->is_folder ? lk_output_of_burst(job->out, burst, kept->group, ".fits")
                                       : lk_path_of_group(job->out, kept->group);
    lk_cube_denoiser self = {label.text, job->method, &job->settings.defaults.post,
                             .stored = &job->frames, .kept = kept};
    const bool ok =
        lk_check_free(out.text, error) && lk_cube_denoiser_open(&self, error) &&
        (job->device.backend ? lk_cube_denoiser_prepare(&job->device, &self, error)
                             : lk_open_device(&job->device, &job->settings,
                                              lk_cube_denoiser_prepare, &self, error)) &&
        lk_make_folder(lk_path_parent(out.text).text, error) && save(&self, out.text, error);
    if (ok) {
        lk_cube_denoiser_log_unchanged(&self);
        lk_show_line(
            lk_path_of("%s: %d frame%s", out.text, kept->count, kept->count == 1 ? "" : "s").text);
    }
    lk_cube_denoiser_close(&self);
    return ok;
}

static bool denoise_burst(archive_job *job, const lk_stored_burst *burst, lk_error *error)
{
    lk_settings_init(&job->settings);
    if (!lk_apply_config(&job->settings, burst->channel, error) ||
        !lk_args_apply_options(job->args, &job->settings, error) ||
        !lk_stored_frames_open(&job->frames, burst, error))
        return false;
    int groups = 0;
    for (lk_kept_frames kept = {0}; lk_kept_frames_next(job->frames.manifest, &kept); groups++)
        if (!denoise_group(job, burst, &kept, error))
            return false;
    if (groups == 0)
        lk_log(LK_WARNING, "burst %s has no good frame", lk_stored_burst_label(burst).text);
    return true;
}

static bool denoise_bursts(archive_job *job, const lk_archive_input *archive)
{
    size_t count = 0;
    for (size_t i = 0; i < archive->count; i++)
        count += archive->at[i].stored->kind == LK_SCIENCE;
    if (count == 0)
        return !archive->failed && lk_fail_logged("the archive has no science burst");
    if (count > 1 && !job->is_folder)
        return lk_fail_logged(
            "the input has several bursts; give one manifest, or a folder as OUT");
    bool ok = !archive->failed;
    for (size_t i = 0; i < archive->count; i++) {
        lk_error error;
        const lk_stored_burst *burst = archive->at[i].stored;
        if (burst->kind == LK_SCIENCE && !denoise_burst(job, burst, &error))
            ok = lk_fail_logged("%s", error.text);
    }
    return ok;
}

static int denoise_archive(const lk_args *inputs, const char *out, lk_stage method)
{
    static archive_job job;
    lk_error error;
    if (!lk_check_outside_archives(out, inputs, &error))
        return lk_usage_error(error.text);
    job = (archive_job){inputs, method, out, lk_is_output_folder(out, inputs),
                        .frames.keeps_selection_step = true};
    lk_archive_input archive;
    lk_archive_input_open(&archive, inputs->operands, inputs->operand_count, inputs, NULL);
    const bool ok = denoise_bursts(&job, &archive);
    lk_stored_frames_close(&job.frames);
    lk_device_close(&job.device);
    lk_archive_input_close(&archive);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run(const lk_args *args)
{
    const int method = lk_name_find(lk_stage_names, lk_args_get(args, "method"));
    if (method < 0 || method >= LK_DENOISERS)
        return lk_usage_error("--method must be wavelet, perona_malik or ksvd");
    lk_args inputs = *args;
    inputs.operand_count = 1;
    const lk_settings *settings = lk_args_check_filter(&inputs) ? lk_args_settings(args) : NULL;
    if (!settings)
        return LK_EXIT_USAGE;
    if (lk_args_have_archive(&inputs))
        return denoise_archive(&inputs, args->operands[1], method);
    lk_cube_denoiser self = {args->operands[0], method, .post_params = &settings->defaults.post};
    return denoise_file(&self, args->operands[1], settings) ? EXIT_SUCCESS : EXIT_FAILURE;
}

const lk_command lk_denoise_command = {
    .name = "denoise",
    .operands = "IN OUT --method NAME",
    .summary = "Denoise a FITS image or cube, a SER capture, or an archive's good frames",
    .details =
        "OUT is float32, and must not exist yet. The settings are those of the method's group\n"
        "and of `noise`, such as --set wavelet.levels=3 or --set noise.sigma=25. K-SVD learns\n"
        "its dictionary from a cube's first frame. In a cube, detail that a frame shares with the\n"
        "one before it, once they are registered, is not taken for noise.\n\n"
        "IN may also be an archive. Unless OUT then ends in .fits, it is a folder that gets\n"
        "the good frames of each burst as CHANNEL/DAY/NAME.fits.\n" LK_ARCHIVE_HELP,
    .options =
        (const lk_option[]){
            {"method", "NAME", "wavelet, perona_malik or ksvd"},
            LK_ARCHIVE_OPTIONS,
            LK_SETTINGS_OPTIONS,
            {0},
        },
    .min_operands = 2,
    .max_operands = 2,
    .run = run,
};
