#include "daemon/io/calibration.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "daemon/core/mosaic.h"
#include "daemon/io/log.h"
#include "daemon/io/reader.h"

/* Below this share of its mean a flat is a dead pixel or a field stop, and only adds noise. */
static const double faintest_flat = 0.05;

static size_t pixels_of(const lk_calibration *self)
{
    return (size_t)self->shape.rows * self->shape.cols;
}

static bool apply_mask(lk_calibration *self, const double *mask, lk_error *error)
{
    size_t left = 0;
    for (size_t i = 0; i < pixels_of(self); i++) {
        self->gain[i] = mask[i] == 0 ? 1 : NAN;
        left += mask[i] == 0;
    }
    return left > 0 || lk_fail(error, "it masks every pixel; those to be scored must be 0");
}

static bool apply_dark(lk_calibration *self, const double *dark, lk_error *error)
{
    size_t left = 0;
    for (size_t i = 0; i < pixels_of(self); i++) {
        self->dark[i] = (float)dark[i];
        left += isfinite(self->dark[i]) != 0;
    }
    return left > 0 || lk_fail(error, "none of its pixels has a value");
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
        self->gain[i] *=
            isfinite(flat[i]) && flat[i] >= faintest_flat * mean ? (float)(mean / flat[i]) : NAN;
    return true;
}

static bool read_mean(lk_reader *reader, size_t pixels, double *mean, double *plane,
                      lk_error *error)
{
    const lk_contents contents = lk_reader_contents(reader);
    for (int64_t number = 0; number < contents.frames; number++) {
        lk_frame frame = {.format = {contents.format.shape, LK_FLOAT64}};
        if (!lk_reader_read(reader, number, plane, &frame, error))
            return false;
        for (size_t i = 0; i < pixels; i++)
            mean[i] += plane[i] / (double)contents.frames;
    }
    return true;
}

/* Makes the calibration for the first file, and holds each later one against it. */
static bool admit(lk_calibration **self, lk_contents contents, lk_error *error)
{
    const lk_shape shape = contents.format.shape;
    const lk_row_order order = contents.raster.row_order;
    if (!*self && !((*self = lk_calibration_new(shape)) &&
                    ((*self)->cells = lk_calibration_new(lk_cells_format(contents.format).shape))))
        return lk_fail_memory(error);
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

typedef bool applier(lk_calibration *self, const double *image, lk_error *error);

static bool add_image(lk_calibration *self, lk_reader *reader, applier *apply, lk_error *error)
{
    const size_t pixels = pixels_of(self);
    double *mean = calloc(2 * pixels, sizeof *mean);
    if (!mean)
        return lk_fail_memory(error);
    double *spare = mean + pixels;
    const bool ok = read_mean(reader, pixels, mean, spare, error) && apply(self, mean, error);
    if (ok) {
        /* A file that leaves no cell is still right for frames that are no mosaic. */
        lk_cells_make(spare, mean, (lk_format){self->shape, LK_FLOAT64}, 0);
        apply(self->cells, spare, &(lk_error){""});
    }
    free(mean);
    return ok;
}

static bool add_file(lk_calibration **self, const char *path, lk_byte_order ser_order,
                     applier *apply, lk_error *error)
{
    struct stat about;
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode))
        return lk_fail(error, "it is not a file");
    lk_reader *reader = lk_reader_open(path, ser_order, error);
    if (!reader)
        return false;
    const bool ok =
        admit(self, lk_reader_contents(reader), error) && add_image(*self, reader, apply, error);
    const char *flaw =
        lk_reader_damage(reader) ? lk_reader_damage(reader) : lk_reader_warning(reader);
    if (ok && flaw)
        lk_log(LK_WARNING, "%s: %s", path, flaw);
    lk_reader_close(reader);
    return ok;
}

bool lk_calibration_load(const lk_rules *rules, lk_calibration **loaded, const char **culprit,
                         lk_error *error)
{
    /* The mask comes first, since the flat's mean is of the pixels that it leaves. */
    const struct {
        const char *name, *path;
        applier *apply;
    } files[] = {
        {"mask", rules->mask, apply_mask},
        {"dark", rules->dark, apply_dark},
        {"flat", rules->flat, apply_flat},
    };
    *loaded = NULL;
    for (int i = 0; i < LK_LENGTH(files); i++) {
        if (!files[i].path[0] ||
            add_file(loaded, files[i].path, rules->ser_order, files[i].apply, error))
            continue;
        lk_calibration_drop(*loaded);
        *loaded = NULL;
        if (culprit)
            *culprit = files[i].name;
        return lk_fail_prefix(error, "%s %s", files[i].name, files[i].path);
    }
    return true;
}
