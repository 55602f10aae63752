#include "daemon/formats/calibration_files.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "daemon/formats/flat_field.h"
#include "daemon/pipeline/bayer.h"
#include "daemon/pipeline/dark_check.h"
#include "daemon/util/digest.h"
#include "daemon/util/log.h"

static const struct {
    /* Below this fraction of its mean, a flat shows a dead pixel or a field stop. */
    double min_flat_fraction;
    /* If the dark's scale in a flat is within this of 1, the flat holds exactly one dark. */
    double whole_dark_tolerance;
    /* A flat that holds the dark needs this fraction of its pixels above this times the dark. */
    double min_lit_fraction, min_lit_ratio;
} thresholds = {.min_flat_fraction = 0.05,
                .whole_dark_tolerance = 0.5,
                .min_lit_fraction = 0.05,
                .min_lit_ratio = 1.05};

static size_t pixels_of(const lk_calibration *self)
{
    return (size_t)self->shape.rows * self->shape.cols;
}

static bool apply_mask(lk_calibration *self, const double *mask, lk_error *error)
{
    size_t usable = 0;
    for (size_t i = 0; i < pixels_of(self); i++) {
        self->gain[i] = mask[i] == 0 ? 1 : NAN;
        usable += mask[i] == 0;
    }
    return usable > 0 || lk_fail(error, "it masks every pixel; those to be scored must be 0");
}

static bool apply_dark(lk_calibration *self, const double *dark, lk_error *error)
{
    size_t usable = 0;
    for (size_t i = 0; i < pixels_of(self); i++) {
        self->dark[i] = (float)dark[i];
        usable += isfinite(self->dark[i]) != 0;
    }
    return usable > 0 || lk_fail(error, "none of its pixels has a value");
}

static bool apply_flat(lk_calibration *self, const double *flat, lk_error *error)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < pixels_of(self); i++) {
        if (isfinite(flat[i]) && flat[i] > 0 && !isnan(self->gain[i])) {
            sum += flat[i];
            count++;
        }
    }
    if (count == 0)
        return lk_fail(error, "none of its pixels is above 0");
    const double mean = sum / count;
    for (size_t i = 0; i < pixels_of(self); i++)
        self->gain[i] *= isfinite(flat[i]) && flat[i] >= thresholds.min_flat_fraction * mean
                             ? (float)(mean / flat[i])
                             : NAN;
    return true;
}

/* Returns how many times a flat still holds the dark, judged by the dark's pattern, or NaN. */
static double dark_scale_in_flat(const lk_calibration *self, const double *flat)
{
    const lk_view view = lk_view_of(flat, (lk_format){self->shape, LK_FLOAT64});
    const double by_peaks = lk_dark_scale_by_hot_pixels(self, view);
    const double scale = isnan(by_peaks) ? lk_dark_scale_by_least_squares(self, view) : by_peaks;
    return fabs(scale - 1) < thresholds.whole_dark_tolerance ? 1 : by_peaks;
}

static bool subtract_dark(const lk_calibration *self, double *flat, const char *path,
                          lk_error *error)
{
    const double scale = self->dark_traits.is_given ? dark_scale_in_flat(self, flat) : NAN;
    if (isnan(scale))
        return true;
    size_t lit = 0;
    for (size_t i = 0; i < pixels_of(self); i++) {
        lit += flat[i] > thresholds.min_lit_ratio * scale * self->dark[i];
        flat[i] -= scale * self->dark[i];
    }
    if ((double)lit < thresholds.min_lit_fraction * (double)pixels_of(self))
        return lk_fail(error, "it holds %.4g times the dark, and no light beyond that", scale);
    lk_log(LK_WARNING, "%s: the flat still holds %.4g times the dark, which is subtracted", path,
           scale);
    return true;
}

lk_calibration *lk_calibration_with_cells(lk_shape shape, lk_error *error)
{
    lk_calibration *self = lk_calibration_new(shape);
    const lk_shape cells = lk_bayer_cells_format((lk_format){shape, LK_FLOAT32}).shape;
    if (self && (self->cells = lk_calibration_new(cells)))
        return self;
    lk_calibration_unref(self);
    lk_error_set(error, "out of memory");
    return NULL;
}

bool lk_calibration_set_file(lk_calibration *self, lk_calibration_part part, const char *path,
                             lk_error *error)
{
    free(self->files[part]);
    self->files[part] = path ? strdup(path) : NULL;
    return self->files[part] || !path || lk_fail_memory(error);
}

/* Creates the calibration for the first file, and checks the shape and row order of later ones. */
static bool create_or_check(lk_calibration **self, lk_file_info file_info, lk_error *error)
{
    const lk_shape shape = file_info.format.shape;
    const lk_row_order order = file_info.pixel_layout.row_order;
    if (!*self && !(*self = lk_calibration_with_cells(shape, error)))
        return false;
    if (!lk_shape_equal(shape, (*self)->shape))
        return lk_fail(error, "it is %d x %d pixels, and the other calibration files %d x %d",
                       shape.rows, shape.cols, (*self)->shape.rows, (*self)->shape.cols);
    if (lk_row_orders_clash(order, (*self)->row_order))
        return lk_fail(error, "its ROWORDER is %s, and that of the other calibration files %s",
                       lk_row_order_name(order), lk_row_order_name((*self)->row_order));
    if (order != LK_ROWS_UNSTATED)
        (*self)->row_order = order;
    return true;
}

static const struct {
    lk_image_role role;
    bool (*apply)(lk_calibration *self, const double *image, lk_error *error);
} parts[LK_CALIBRATION_PARTS] = {
    [LK_PART_DARK] = {LK_ROLE_DARK, apply_dark},
    [LK_PART_FLAT] = {LK_ROLE_FLAT, apply_flat},
    [LK_PART_MASK] = {LK_ROLE_MASK, apply_mask},
};

/*
 * Applies `image`, and overwrites it. A Bayer cell's flat weighs its colours by their light. An
 * image that leaves no usable cell is no error, because it is still right for mono frames.
 */
static bool apply_image(lk_calibration *self, lk_calibration_part part, double *image,
                        const double *colour_levels, lk_error *error)
{
    double *cells = lk_alloc_zeroed((pixels_of(self->cells) + 1) * sizeof *cells, error);
    const bool ok = cells && parts[part].apply(self, image, error);
    for (int row = 0; ok && part == LK_PART_FLAT && row < self->shape.rows; row++)
        for (int col = 0; col < self->shape.cols; col++)
            image[(size_t)row * self->shape.cols + col] *= colour_levels[row % 2 * 2 + col % 2];
    if (ok) {
        lk_bayer_make_cells(cells, image, (lk_format){self->shape, LK_FLOAT64}, 0);
        parts[part].apply(self->cells, cells, &(lk_error){""});
    }
    free(cells);
    return ok;
}

static void widen(double *to, const float *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = from[i];
}

bool lk_calibration_apply(lk_calibration *self, lk_calibration_part part, const float *image,
                          const double *colour_levels, lk_error *error)
{
    double *wide = lk_alloc_zeroed(pixels_of(self) * sizeof *wide, error);
    if (wide)
        widen(wide, image, pixels_of(self));
    const bool ok = wide && apply_image(self, part, wide, colour_levels, error);
    free(wide);
    return ok;
}

/* A file that is being read. */
typedef struct calibration_file {
    lk_calibration_part part;
    const char *path;
    double saturation; /* the setting */
    lk_reader *reader;
    double *image; /* the result; until then it holds each frame as it is read */
    bool is_free_of_dark;
    double colour_levels[LK_FLAT_COLOURS];
} calibration_file;

static bool read_frame(void *context, int number, lk_frame *frame, lk_error *error)
{
    const calibration_file *self = context;
    const lk_file_info file_info = lk_reader_file_info(self->reader);
    *frame = (lk_frame){file_info.format, file_info.pixel_layout, .index = number};
    return lk_reader_read(self->reader, number, self->image, frame, error);
}

static bool take_master(void *context, lk_master_result *result, lk_error *error)
{
    const calibration_file *self = context;
    if (!result->master.pixels)
        return lk_fail(error, "%s", result->remark.text);
    if (result->remark.text[0])
        lk_log(LK_WARNING, "%s: %s", self->path, result->remark.text);
    widen(self->image, result->master.pixels, lk_pixel_count(result->master.setup.shape));
    return true;
}

/* A pixel is masked if it is so in any frame. */
static bool add_other_masks(const calibration_file *self, lk_file_info file_info, lk_error *error)
{
    lk_frame frame = {.format = {file_info.format.shape, LK_FLOAT64}};
    double *plane = lk_alloc_zeroed(lk_format_bytes(frame.format), error);
    bool ok = plane != NULL;
    for (int64_t number = 1; ok && number < file_info.frames; number++) {
        ok = lk_reader_read(self->reader, number, plane, &frame, error);
        for (size_t i = 0; i < lk_pixel_count(frame.format.shape); i++)
            self->image[i] = self->image[i] != 0 || plane[i] != 0;
    }
    free(plane);
    return ok;
}

/* A single frame is taken as it is, and its cards may say what has been done to it. */
static bool read_image(calibration_file *self, lk_error *error)
{
    const lk_file_info file_info = lk_reader_file_info(self->reader);
    lk_flat_field_read_cards(NULL, self->colour_levels);
    if (file_info.frames > 1 && self->part != LK_PART_MASK) {
        const lk_master_source source = {self->part == LK_PART_DARK ? LK_DARK : LK_FLAT,
                                         (int)LK_MIN(file_info.frames, INT_MAX),
                                         self->saturation,
                                         .ignores_setup = true,
                                         read_frame,
                                         take_master,
                                         self};
        return lk_master_frames_combine(&source, error);
    }
    lk_frame frame = {.format = {file_info.format.shape, LK_FLOAT64}};
    if (!lk_reader_read(self->reader, 0, self->image, &frame, error))
        return false;
    json_t *cards = json_loads(frame.cards, 0, NULL);
    self->is_free_of_dark = lk_flat_field_read_cards(cards, self->colour_levels);
    json_decref(cards);
    return file_info.frames == 1 || add_other_masks(self, file_info, error);
}

static bool add_image(lk_calibration *self, calibration_file *file, lk_error *error)
{
    const bool ok = (file->image = lk_alloc_zeroed(pixels_of(self) * sizeof(double), error)) &&
                    read_image(file, error) &&
                    (file->part != LK_PART_FLAT || file->is_free_of_dark ||
                     subtract_dark(self, file->image, file->path, error)) &&
                    apply_image(self, file->part, file->image, file->colour_levels, error);
    if (ok && file->part == LK_PART_DARK)
        lk_dark_find_traits(self);
    free(file->image);
    return ok;
}

static bool add_file(lk_calibration **self, calibration_file *file, lk_read_options options,
                     lk_error *error)
{
    struct stat info;
    if (stat(file->path, &info) == 0 && !S_ISREG(info.st_mode))
        return lk_fail(error, "it is not a file");
    lk_reader *reader = file->reader =
        lk_reader_open(file->path, parts[file->part].role, options, error);
    if (!reader)
        return false;
    const bool ok = create_or_check(self, lk_reader_file_info(reader), error) &&
                    add_image(*self, file, error) &&
                    lk_calibration_set_file(*self, file->part, file->path, error);
    const char *warning =
        lk_reader_damage(reader) ? lk_reader_damage(reader) : lk_reader_warning(reader);
    if (ok && warning)
        lk_log(LK_WARNING, "%s: %s", file->path, warning);
    lk_reader_close(reader);
    return ok;
}

static void digest_map(const lk_calibration *self, const float *map, uint64_t halves[2])
{
    const lk_digest digest = lk_digest_of(map, pixels_of(self) * sizeof *map);
    halves[0] = digest.high;
    halves[1] = digest.low;
}

void lk_calibration_set_digest(lk_calibration *self)
{
    if (!self->dark_owner) {
        digest_map(self, self->dark, self->dark_digest);
        digest_map(self, self->gain, self->gain_digest);
    }
    const lk_digest maps[] = {{self->dark_digest[0], self->dark_digest[1]},
                              {self->gain_digest[0], self->gain_digest[1]}};
    lk_digest_text(lk_digest_of(maps, sizeof maps), self->digest);
}

bool lk_calibration_read(const lk_channel_params *params, lk_read_options options,
                         lk_calibration **loaded, const char **failed_setting, lk_error *error)
{
    /* The flat comes last, because it may hold the dark, and its mean leaves out masked pixels. */
    const double saturation = params->scoring.saturation;
    calibration_file files[] = {
        {LK_PART_MASK, params->mask, .saturation = saturation},
        {LK_PART_DARK, strcmp(params->dark, LK_LATEST) ? params->dark : "",
         .saturation = saturation},
        {LK_PART_FLAT, strcmp(params->flat, LK_LATEST) ? params->flat : "",
         .saturation = saturation},
    };
    *loaded = NULL;
    for (int i = 0; i < LK_LENGTH(files); i++) {
        if (!files[i].path[0] || add_file(loaded, &files[i], options, error))
            continue;
        lk_calibration_unref(*loaded);
        *loaded = NULL;
        const char *setting = lk_calibration_part_names[files[i].part];
        if (failed_setting)
            *failed_setting = setting;
        if (strcmp(files[i].path, LK_LATEST) == 0)
            lk_append(error->text, sizeof error->text,
                      "; the latest dark and flat bring their own mask");
        return lk_fail_prefix(error, "%s %s", setting, files[i].path);
    }
    if (*loaded)
        lk_calibration_set_digest(*loaded);
    return true;
}
