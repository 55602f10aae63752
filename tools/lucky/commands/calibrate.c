/* `lucky calibrate`: makes master darks, flat fields and a bad-pixel mask. */
#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/flat_field.h"
#include "daemon/pipeline/bad_pixels.h"
#include "tools/lucky/command.h"
#include "tools/lucky/display.h"
#include "tools/lucky/input/inputs.h"
#include "tools/lucky/output_file.h"

/* Each frame costs 9 kB while its master is made, and each master stays in memory. */
enum { MAX_FRAMES = 100000, MAX_MASTERS = 256 };

/* Where one frame of the input is. */
typedef struct frame_place {
    int burst, index;
} frame_place;

/* The darks, or the flats. */
typedef struct frame_list {
    lk_kind kind;
    lk_inputs *inputs;
    lk_input_burst *bursts;
    int burst_count;
    frame_place *places;
    int count;
} frame_list;

typedef struct calibration {
    const lk_args *args;
    lk_input_options input_options;
    double saturation;
    lk_shape shape;           /* of every frame; zeros until one is listed */
    char channel[LK_ID_SIZE]; /* of the bursts that come from an archive; or empty */
    bool failed;              /* Some input was unusable, but the rest made masters. */

    frame_list *reading;
    void *pixels;
    int64_t reads;

    /* Nothing is written until all are made. The darks come first. */
    int count, counts[LK_KINDS];
    lk_master_frame masters[MAX_MASTERS]; /* A flat's `pixels` are those of its field. */
    lk_flat_field fields[MAX_MASTERS];
    bool *is_bad;
} calibration;

/* Listing */

static bool add_burst(calibration *self, frame_list *list, const lk_input_burst *burst,
                      lk_error *error)
{
    const lk_shape shape = burst->format.shape;
    const lk_stored_burst *stored = burst->archived ? burst->archived->stored : NULL;
    if (stored && stored->kind != list->kind)
        return true;
    if (stored && self->channel[0] && strcmp(stored->channel, self->channel) != 0)
        return lk_fail(error, "the archive has channels %s and %s; choose one with --channel",
                       self->channel, stored->channel);
    if (stored)
        memcpy(self->channel, stored->channel, sizeof self->channel);
    if (self->shape.rows && !lk_shape_equal(shape, self->shape))
        return lk_fail(
            error,
            "%s is %d x %d pixels, and other frames %d x %d; give one camera's frames at a time",
            burst->source, shape.rows, shape.cols, self->shape.rows, self->shape.cols);
    self->shape = shape;
    if (burst->count > MAX_FRAMES - list->count)
        return lk_fail(error, "a master may have %d frames", MAX_FRAMES);
    const lk_manifest *manifest = stored ? lk_inputs_manifest(list->inputs, burst) : NULL;
    if (manifest)
        lk_inputs_warn_of_absent_frames(list->inputs, burst);
    for (int i = 0; i < burst->count; i++)
        if (!stored || (manifest && manifest->frames[i].path))
            list->places[list->count++] = (frame_place){list->burst_count, i};
    list->bursts[list->burst_count++] = *burst;
    return true;
}

static bool open_inputs(const calibration *self, frame_list *list, lk_error *error)
{
    const lk_args *args = self->args;
    char **paths = lk_alloc_zeroed(args->option_count * sizeof *paths, error);
    if (!paths)
        return false;
    int count = 0;
    for (int i = 0; i < args->option_count; i++)
        if (strcmp(args->options[i].name, lk_kind_names[list->kind]) == 0)
            paths[count++] = (char *)args->options[i].value;
    const lk_args inputs = {args->options, args->option_count, paths, count};
    const bool ok = lk_check_outside_archives(lk_args_get(args, "out"), &inputs, error) &&
                    ((list->inputs = lk_inputs_open(paths, count, self->input_options)) ||
                     lk_fail_memory(error));
    free(paths);
    return ok;
}

static bool list_frames(calibration *self, frame_list *list, lk_error *error)
{
    if (!open_inputs(self, list, error))
        return false;
    size_t bursts = 1;
    for (lk_input_burst burst = {0}; lk_inputs_next(list->inputs, &burst);)
        bursts++;
    if (!(list->bursts = lk_alloc_zeroed(bursts * sizeof *list->bursts, error)) ||
        !(list->places = lk_alloc_zeroed(MAX_FRAMES * sizeof *list->places, error)))
        return false;
    for (lk_input_burst burst = {0}; lk_inputs_next(list->inputs, &burst);)
        if (!add_burst(self, list, &burst, error))
            return false;
    return list->count > 0 || lk_fail(error, "--%s has no %s frames", lk_kind_names[list->kind],
                                      lk_kind_names[list->kind]);
}

static void close_list(calibration *self, frame_list *list)
{
    self->failed |= list->inputs && !lk_inputs_close(list->inputs);
    free(list->bursts);
    free(list->places);
}

/* Combining */

static bool read_frame(void *context, int number, lk_frame *frame, lk_error *error)
{
    calibration *self = context;
    const frame_list *list = self->reading;
    const frame_place place = list->places[number];
    /* Every frame is read twice, and a few a third time. */
    lk_show_progress(list->kind == LK_DARK ? "darks combined" : "flats combined",
                     LK_MIN(self->reads / 2, list->count), list->count);
    self->reads++;
    return lk_inputs_read(list->inputs, &list->bursts[place.burst], place.index, self->pixels,
                          frame) ||
           lk_fail(error, "nothing is written, since a frame cannot be read");
}

static bool finish_flat(calibration *self, lk_master_result *result, lk_flat_field *field)
{
    lk_master_frame *flat = &result->master;
    const lk_flat_dark dark = lk_flat_dark_choose(&flat->setup, self->masters, self->count);
    if (!dark.shorter)
        return lk_fail(&result->remark, "no dark has their gain, bit depth and ROWORDER");
    if (!lk_flat_field_make(field, flat, dark, &result->remark)) {
        free(field->pixels);
        return false;
    }
    if (dark.has_other_exposure)
        lk_append(result->remark.text, sizeof result->remark.text,
                  "%sno dark has their exposure, %.6g, so the nearest is subtracted",
                  result->remark.text[0] ? "; " : "", flat->setup.exposure);
    free(flat->pixels);
    flat->pixels = field->pixels;
    lk_mark_bad_in_flat(self->is_bad, flat->pixels, self->shape);
    for (size_t i = 0; i < lk_pixel_count(self->shape); i++)
        flat->pixels[i] = isnan(flat->pixels[i]) ? 1 : flat->pixels[i];
    return true;
}

static bool take_master(void *context, lk_master_result *result, lk_error *error)
{
    calibration *self = context;
    lk_master_frame *master = &result->master;
    if (result->group_count - result->group > MAX_MASTERS - self->count)
        return lk_fail(error, "the frames have more than %d setups", MAX_MASTERS);
    const bool is_usable =
        master->pixels &&
        (master->kind == LK_DARK || finish_flat(self, result, &self->fields[self->count]));
    char label[LK_SETUP_LABEL_SIZE];
    lk_master_setup_describe(&master->setup, master->kind, label);
    lk_hide_progress();
    if (result->remark.text[0])
        lk_log(is_usable ? LK_WARNING : LK_ERROR, "the %s (%s): %s", lk_kind_names[master->kind],
               label, result->remark.text);
    self->failed |= !is_usable;
    if (!is_usable)
        return true;
    if (master->kind == LK_DARK)
        lk_mark_bad_in_dark(self->is_bad, master->pixels, self->shape, master->noise);
    for (size_t i = 0; i < lk_pixel_count(self->shape); i++)
        self->is_bad[i] |= master->is_unreliable[i];
    self->counts[master->kind]++;
    self->masters[self->count] = *master;
    self->masters[self->count++].is_unreliable = NULL;
    master->pixels = NULL;
    return true;
}

static bool combine(calibration *self, frame_list *list, lk_error *error)
{
    const lk_master_source source = {list->kind,         list->count,         self->saturation,
                                     .read = read_frame, .take = take_master, .context = self};
    self->reading = list;
    self->reads = 0;
    return lk_master_frames_combine(&source, error) &&
           (self->counts[list->kind] > 0 ||
            lk_fail(error, "nothing is written, since no %s is usable", lk_kind_names[list->kind]));
}

static bool make_masters(calibration *self, lk_error *error)
{
    const bool has_flats = lk_args_get(self->args, "flat") != NULL;
    frame_list darks = {.kind = LK_DARK}, flats = {.kind = LK_FLAT};
    const bool ok =
        list_frames(self, &darks, error) && (!has_flats || list_frames(self, &flats, error)) &&
        (self->pixels =
             lk_alloc_zeroed(lk_format_bytes((lk_format){self->shape, LK_FLOAT64}), error)) &&
        (self->is_bad = lk_alloc_zeroed(lk_pixel_count(self->shape) * sizeof(bool), error)) &&
        combine(self, &darks, error) && (!has_flats || combine(self, &flats, error));
    close_list(self, &darks);
    close_list(self, &flats);
    return ok;
}

/* Writing */

typedef struct file_name {
    char text[2 * LK_SETUP_LABEL_SIZE];
} file_name;

/* One of several darks or flats has its setup in its name, as in dark-exposure-0.01. */
static file_name stem_of(const calibration *self, int number)
{
    const lk_master_frame *master = &self->masters[number];
    char label[LK_SETUP_LABEL_SIZE];
    lk_master_setup_describe(&master->setup, master->kind, label);
    const char *setup = self->counts[master->kind] > 1 ? strchr(label, ',') : NULL;
    file_name name;
    snprintf(name.text, sizeof name.text, "%s", lk_kind_names[master->kind]);
    for (const char *at = setup; at && *at; at++)
        if (*at != ',')
            lk_append(name.text, sizeof name.text, "%c", lk_is_id_character(*at) ? *at : '-');
    return name;
}

/* The mask is number `count`. */
static lk_path path_of(const calibration *self, int number)
{
    const char *folder = lk_args_get(self->args, "out");
    if (number == self->count)
        return lk_path_of("%s/mask.fits", folder);
    const file_name stem = stem_of(self, number);
    int generation = 1;
    for (int i = 0; i < number; i++)
        generation += strcmp(stem_of(self, i).text, stem.text) == 0;
    return generation > 1 ? lk_path_of("%s/%s~%d.fits", folder, stem.text, generation)
                          : lk_path_of("%s/%s.fits", folder, stem.text);
}

static bool check_absent(lk_path path, lk_error *error)
{
    if (lk_check_free(path.text, error))
        return true;
    lk_append(error->text, sizeof error->text, "; give another --out");
    return false;
}

static bool save_master(const calibration *self, int number, lk_error *error)
{
    const lk_master_frame *master = &self->masters[number];
    const lk_path path = path_of(self, number);
    json_t *cards = lk_master_frame_cards(master);
    if (master->kind == LK_FLAT)
        lk_flat_field_add_cards(&self->fields[number], cards);
    if (!lk_master_image_save(NULL, path.text,
                              lk_view_of(master->pixels, (lk_format){self->shape, LK_FLOAT32}),
                              cards, LK_SAVE_NEW, error))
        return false;
    lk_print_text(stdout, path.text);
    printf(": %d frames, with noise of %.3g in each%s\n", master->frames, master->noise,
           master->kind == LK_FLAT && master->bayer ? "; each Bayer colour is scaled by itself"
                                                    : "");
    return true;
}

static bool save_mask(const calibration *self, lk_error *error)
{
    const lk_path path = path_of(self, self->count);
    const lk_master_setup setup = lk_master_setup_unstated(
        &(lk_frame){.pixel_layout.row_order = self->masters[0].setup.row_order});
    size_t bad = 0;
    for (size_t i = 0; i < lk_pixel_count(self->shape); i++)
        bad += self->is_bad[i];
    if (!lk_master_image_save(NULL, path.text,
                              lk_view_of(self->is_bad, (lk_format){self->shape, LK_UINT8}),
                              lk_master_setup_cards(&setup), LK_SAVE_NEW, error))
        return false;
    lk_print_text(stdout, path.text);
    printf(": %zu bad pixels, or %.2g%%\n", bad,
           100.0 * (double)bad / (double)lk_pixel_count(self->shape));
    return true;
}

static bool save_all(const calibration *self, lk_error *error)
{
    for (int i = 0; i <= self->count; i++)
        if (!check_absent(path_of(self, i), error))
            return false;
    for (int i = 0; i < self->count; i++)
        if (!save_master(self, i, error))
            return false;
    return save_mask(self, error);
}

static bool read_options(calibration *self)
{
    const lk_args *args = self->args;
    const char *out = lk_args_get(args, "out"), *order_name = lk_args_get(args, "byte-order");
    const int order = lk_name_find(lk_byte_order_names, order_name ? order_name : "auto");
    if (args->operand_count > 0)
        return lk_fail_logged(
            "%s follows no option; give --dark and --flat a folder, or repeat them for each file",
            args->operands[0]);
    if (!lk_args_get(args, "dark") || !out || !*out || strlen(out) >= LK_FOLDER_SIZE)
        return lk_fail_logged("usage: lucky calibrate --dark INPUT [--flat INPUT] --out DIR");
    if (order < 0)
        return lk_fail_logged("--byte-order must be auto, little or big");
    self->input_options = (lk_input_options){
        .args = args,
        .reading = {.ser_order = order, .max_decompressed_bytes = LK_DEFAULT_PIXEL_BYTES}};
    return lk_args_check_filter(args) &&
           lk_args_real(args, "saturation", 1, 1e30, &self->saturation);
}

static int run(const lk_args *args)
{
    calibration self = {.args = args};
    if (!read_options(&self))
        return LK_EXIT_USAGE;
    lk_error error;
    /* The mask's name is the only one that is known before the work is done. */
    const bool ok = check_absent(path_of(&self, 0), &error) && make_masters(&self, &error) &&
                    save_all(&self, &error);
    for (int i = 0; i < self.count; i++)
        lk_master_frame_free(&self.masters[i]);
    free(self.pixels);
    free(self.is_bad);
    return ok && self.failed ? EXIT_FAILURE : lk_exit_status(ok, &error);
}

const lk_command lk_calibrate_command = {
    .name = "calibrate",
    .operands = "--dark INPUT [--flat INPUT] --out DIR",
    .summary = "Make a master dark, a flat with its dark removed, and a bad-pixel mask",
    .details =
        "An INPUT is a FITS or SER file or a folder of them. It writes dark.fits, flat.fits\n"
        "and mask.fits, for the settings of those names. Darks of several exposures, or\n"
        "flats of several wavelengths, make a file for each. Nothing is overwritten.\n\n"
        "An INPUT may also be an archive, which gives its dark or its flat "
        "bursts.\n" LK_ARCHIVE_HELP,
    .options =
        (const lk_option[]){
            {"dark", "INPUT", "frames without light; may be repeated"},
            {"flat", "INPUT", "frames of even light; may be repeated"},
            {"out", "DIR", "the folder for the masters"},
            {"saturation", "LEVEL",
             "the value at which the camera clips (default: found from the frames)"},
            LK_ARCHIVE_OPTIONS,
            LK_BYTE_ORDER_OPTION,
            {0},
        },
    .min_operands = 0,
    .max_operands = -1,
    .run = run,
};
