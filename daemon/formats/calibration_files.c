#include "daemon/formats/calibration_files.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "daemon/formats/master_frame.h"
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

typedef struct calibration_file {
    lk_calibration_part part;
    const char *path;
    lk_image_role role;
    bool (*apply)(lk_calibration *self, const double *image, lk_error *error);
} calibration_file;

/*
 * Calibrates the 2 x 2 cells of Bayer frames. A file that leaves no usable cell is no error,
 * because it is still right for mono frames.
 */
static bool apply_to_cells(lk_calibration *self, const calibration_file *file, const double *image,
                           lk_error *error)
{
    double *cells = calloc(pixels_of(self->cells) + 1, sizeof *cells);
    if (!cells)
        return lk_fail_memory(error);
    lk_bayer_make_cells(cells, image, (lk_format){self->shape, LK_FLOAT64}, 0);
    file->apply(self->cells, cells, &(lk_error){""});
    free(cells);
    return true;
}

static bool add_image(lk_calibration *self, lk_reader *reader, const calibration_file *file,
                      lk_error *error)
{
    double *image = lk_master_frame_read(reader, file->role, file->path, error);
    const bool ok = image &&
                    (file->role != LK_ROLE_FLAT || subtract_dark(self, image, file->path, error)) &&
                    file->apply(self, image, error) && apply_to_cells(self, file, image, error);
    if (ok && file->role == LK_ROLE_DARK)
        lk_dark_find_traits(self);
    free(image);
    return ok;
}

static bool add_file(lk_calibration **self, const calibration_file *file, lk_read_options options,
                     lk_error *error)
{
    struct stat info;
    if (stat(file->path, &info) == 0 && !S_ISREG(info.st_mode))
        return lk_fail(error, "it is not a file");
    lk_reader *reader = lk_reader_open(file->path, file->role, options, error);
    if (!reader)
        return false;
    const bool ok = create_or_check(self, lk_reader_file_info(reader), error) &&
                    add_image(*self, reader, file, error) &&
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
    const calibration_file files[] = {
        {LK_PART_MASK, params->mask, LK_ROLE_MASK, apply_mask},
        {LK_PART_DARK, params->dark, LK_ROLE_DARK, apply_dark},
        {LK_PART_FLAT, params->flat, LK_ROLE_FLAT, apply_flat},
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
        return lk_fail_prefix(error, "%s %s", setting, files[i].path);
    }
    if (*loaded)
        lk_calibration_set_digest(*loaded);
    return true;
}
