/*
 * `lucky reconstruct`: ranks all the frames of its input as one burst, and gives that to the
 * post-stage `reconstruct`, with no archive in between. It does so for each burst of an archive.
 * Runs on the main thread.
 */
#include <stdlib.h>
#include <unistd.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/writer.h"
#include "daemon/post/combine.h"
#include "daemon/util/text.h"
#include "tools/lucky/display.h"
#include "tools/lucky/input/batch.h"
#include "tools/lucky/input/shard.h"
#include "tools/lucky/output_file.h"

typedef struct reconstruction {
    const char *out;
    bool is_folder; /* `out` is a folder for an image of each burst. */
    bool json;
    const lk_batch_item *item;
    const lk_post_result *result;
} reconstruction;

static lk_path path_of(const reconstruction *self, const lk_batch_item *item, int group)
{
    return self->is_folder
               ? lk_output_of_burst(self->out, item->input->archived->stored, group, ".fits")
               : lk_path_of_group(self->out, group);
}

/* Tells of a wrong folder before the frames are read, which can take minutes. */
static bool check_folder(const char *path, lk_error *error)
{
    return access(lk_path_of("%s/.", lk_path_parent(path).text).text, W_OK) == 0 ||
           lk_fail_errno(error, "cannot create %s", path);
}

static bool write_image(const lk_product *product, int fd, lk_error *error)
{
    lk_fits_writer writer;
    return lk_fits_begin(&writer, fd, (lk_format){product->shape, LK_FLOAT32}, 0, product->cards,
                         error) &&
           lk_fits_end(&writer, lk_fits_add_plane(&writer, product->pixels, error), error);
}

static json_t *value_of(const json_t *cards, const char *name)
{
    return (json_t *)lk_cards_value(cards, name);
}

static bool show_json(const reconstruction *self, const char *path, const json_t *cards,
                      lk_error *error)
{
    /* clang-format off */
    json_t *json = json_pack("{s:o, s:O?, s:O, s:O, s:{s:O?, s:O?, s:O?}, s:O?, s:O, s:s}",
        "path", lk_json_text(path),
        "group", value_of(cards, "SELGROUP"),
        "frames", value_of(cards, "NCOMBINE"),
        "reference", value_of(cards, "STKREF"),
        "seeing",
            "r0_cm", value_of(cards, "SEER0"),
            "d_over_r0", value_of(cards, "SEEDR0"),
            "lambda_over_r0_px", value_of(cards, "SEELR0"),
        "cutoff", value_of(cards, "RECCUTOF"),
        "cutoff_guessed", value_of(cards, "RECGUESS"),
        "backend", lk_backend_names[self->result->device.on_gpu ? LK_CUDA : LK_CPU]);
    /* clang-format on */
    if (!json)
        return lk_fail_memory(error);
    lk_show_json(json);
    json_decref(json);
    return true;
}

/* Names the settings for lack of which the cutoff was guessed, if it was. */
static void append_missing_settings(char *line, size_t size, const json_t *cards)
{
    static const struct {
        const char *card, *setting;
    } needed[] = {
        {"RECAPERT", "aperture_m"}, {"RECWAVE", "wavelength_nm"}, {"RECPIXEL", "pixel_arcsec"}};
    for (int i = 0, missing = 0; i < LK_LENGTH(needed); i++)
        if (!lk_cards_value(cards, needed[i].card))
            lk_append(line, size, "%s telescope.%s", missing++ ? "," : ", guessed for lack of",
                      needed[i].setting);
}

static void show_line(const char *path, const json_t *cards)
{
    const double r0_cm = lk_cards_number(cards, "SEER0", NAN),
                 lambda_over_r0 = lk_cards_number(cards, "SEELR0", NAN),
                 frames = lk_cards_number(cards, "NCOMBINE", 0);
    char line[2 * PATH_MAX] = "";
    lk_append(line, sizeof line, "%s: %.0f frame%s; ", path, frames, frames == 1 ? "" : "s");
    if (!isnan(r0_cm))
        lk_append(line, sizeof line, "r0 %.1f cm at 500 nm, D/r0 %.1f, ", r0_cm,
                  lk_cards_number(cards, "SEEDR0", NAN));
    if (isnan(lambda_over_r0))
        lk_append(line, sizeof line, "seeing unknown");
    else
        lk_append(line, sizeof line, "lambda/r0 %.1f pixels", lambda_over_r0);
    lk_append(line, sizeof line, "; cutoff %.3f cycles per pixel",
              lk_cards_number(cards, "RECCUTOF", 0));
    append_missing_settings(line, sizeof line, cards);
    lk_show_line(line);
}

static bool save(void *context, const lk_product *product, int group, lk_error *error)
{
    const reconstruction *self = context;
    const lk_path path = path_of(self, self->item, group);
    const int fd = lk_output_begin(path.text, error);
    if (fd < 0 ||
        !lk_part_end(NULL, fd, write_image(product, fd, error), path.text, LK_SAVE_NEW, error))
        return false;
    if (self->json)
        return show_json(self, path.text, product->cards, error);
    show_line(path.text, product->cards);
    return true;
}

static bool show_progress(void *context, const lk_post_result *result, lk_error *error)
{
    (void)error;
    ((reconstruction *)context)->result = result;
    lk_show_progress("frames reconstructed", result->frames_computed, result->frame_count);
    return true;
}

static bool reconstruct(const lk_batch_item *item, lk_manifest *manifest, lk_burst *burst,
                        bool has_gpu, void *context)
{
    reconstruction *self = context;
    self->item = item;
    const lk_combine_options options = {LK_RECONSTRUCT, item->settings, has_gpu,
                                        show_progress,  save,           self};
    lk_error error;
    const bool ok = lk_combine(manifest, burst, &options, &error);
    lk_hide_progress();
    return ok || lk_fail_logged("%s", error.text);
}

/* Refuses a burst before its frames are read, so that a run which was cut short can be repeated. */
static bool has_image(const lk_batch_item *item, void *context, lk_manifest **manifest,
                      lk_error *error)
{
    const int groups = item->original ? item->original->group_count : 0;
    *manifest = NULL;
    return !lk_check_free(path_of(context, item, groups ? groups - 1 : LK_NO_GROUP).text, error);
}

static lk_manifest *make_manifest(const lk_batch_item *item, const lk_burst *burst, void *context,
                                  lk_error *error)
{
    (void)context;
    lk_manifest *manifest = lk_manifest_new(burst, item->channel, item->name);
    if (manifest ? lk_combine_check(manifest, burst, LK_RECONSTRUCT, error) : lk_fail_memory(error))
        return manifest;
    lk_manifest_unref(manifest);
    return NULL;
}

static int run(const lk_args *args)
{
    const lk_settings *settings = lk_args_settings(args);
    if (!settings)
        return LK_EXIT_USAGE;
    lk_args inputs = *args;
    reconstruction self = {.out = args->operands[--inputs.operand_count],
                           .json = lk_args_get(args, "json") != NULL};
    lk_error error;
    self.is_folder = lk_is_output_folder(self.out, &inputs);
    if (!lk_check_outside_archives(self.out, &inputs, &error))
        return lk_usage_error(error.text);
    if (!self.is_folder && !(lk_check_free(self.out, &error) && check_folder(self.out, &error)))
        return lk_exit_status(false, &error);
    const lk_batch_hooks hooks = {.can_skip = has_image,
                                  .finish = make_manifest,
                                  .follow_up = reconstruct,
                                  .context = &self,
                                  .stores = true,
                                  .makes_images = true,
                                  .is_one_burst = !self.is_folder};
    return lk_batch_run(&inputs, settings, hooks);
}

const lk_command lk_reconstruct_command = {
    .name = "reconstruct",
    .operands = "IN... OUT",
    .summary = "Make one diffraction-limited image from all the frames of a burst",
    .details =
        "IN is a FITS cube, a SER capture, or single-frame files or a folder of them. The frames\n"
        "are screened, calibrated and registered as in the daemon. OUT is float32 FITS, and must\n"
        "not exist yet. Frames of several filters or exposures make OUT+g0, OUT+g1 and so on.\n"
        "For full sharpness, and r0 in centimetres, --set telescope.aperture_m, and also\n"
        "telescope.wavelength_nm and telescope.pixel_arcsec unless the frames' cards give them.\n\n"
        "IN may also be an archive. Unless OUT then ends in .fits, it is a folder that gets\n"
        "CHANNEL/DAY/NAME.fits for each burst.\n" LK_ARCHIVE_HELP,
    .options =
        (const lk_option[]){
            LK_ARCHIVE_OPTIONS,
            LK_NO_FOLLOW_OPTION,
            LK_SHARD_OPTION,
            LK_CONFIG_OPTION,
            LK_BACKEND_OPTION,
            LK_BYTE_ORDER_OPTION,
            LK_SET_OPTION,
            {"json", NULL, "print each image's path, frames and seeing as one line of JSON"},
            {0},
        },
    .min_operands = 2,
    .max_operands = -1,
    .run = run,
};
