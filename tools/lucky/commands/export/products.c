/*
 * Exports a day's stacks or reconstructions. They are divided into series, one for each filter,
 * wavelength and shape. A series has one grey scale, and makes one movie.
 */
#include <stdlib.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/dates.h"
#include "daemon/formats/fits/reader.h"
#include "daemon/formats/frame_cards.h"
#include "tools/lucky/commands/export/alignment.h"
#include "tools/lucky/commands/export/day.h"
#include "tools/lucky/display.h"

/* Exposure is not among them, so that a change of it does not cut a movie in two. */
static const lk_card_names series_cards = {2, {"FILTER", "WAVELNTH"}};

typedef struct product {
    const lk_stored_burst *burst;
    int group;
    char *path;
    lk_row_order row_order;
    int setup;  /* numbers the values of `series_cards` */
    int repeat; /* counts the groups of its burst before it that have the same `setup` */
    int series;
} product;

typedef struct exporter {
    const lk_export_day *day;
    lk_stage stage;
    product *all;
    lk_setup *setups; /* of each of `all` */
    int count, series_count;
    bool failed;

    /* The current series, and the product that was read last. */
    const product *series;
    int length;
    lk_grey_scale scale;
    float *pixels;
    json_t *cards;
    char time[LK_TIME_SIZE];
} exporter;

/* Reads a product's cards, and its pixels unless `pixels` is NULL. */
static bool read_product(exporter *self, const product *item, float *pixels, lk_error *error)
{
    lk_frame frame = {.format = {item->burst->format.shape, LK_FLOAT32}};
    lk_fits_reader *reader = lk_fits_open(item->path, error);
    json_decref(self->cards);
    self->cards = reader ? lk_fits_cards(reader, 0, error) : NULL;
    const bool ok = self->cards &&
                    (lk_format_equal(lk_fits_images(reader)->format, frame.format) ||
                     lk_fail(error, "it is not a float32 image of its burst's shape")) &&
                    (!lk_fits_damage(reader) || lk_fail(error, "%s", lk_fits_damage(reader))) &&
                    (!pixels || lk_fits_read(reader, 0, pixels, &frame, error));
    lk_fits_close(reader);
    if (ok)
        lk_fits_start_utc(self->cards, self->time);
    return ok || lk_fail_prefix(error, "%s", item->path);
}

static bool add_product(exporter *self, product item, const char *path, lk_error *error)
{
    if (!(item.path = strdup(path)))
        return lk_fail_memory(error);
    if (!read_product(self, &item, NULL, error) ||
        (self->day->calibrated && !json_is_true(lk_cards_value(self->cards, "STKCALIB")) &&
         !lk_fail(error,
                  "%s was made of raw frames, and cannot be calibrated afterwards; make it "
                  "again with lucky select, a dark and a flat",
                  path))) {
        free(item.path);
        return false;
    }
    item.row_order = lk_pixel_layout_of_cards(self->cards).row_order;
    self->setups[self->count] = lk_setup_of_header(self->cards, &series_cards);
    self->all[self->count++] = item;
    return true;
}

static bool list_products(exporter *self, lk_error *error)
{
    const lk_export_day *day = self->day;
    size_t most = 1;
    for (size_t i = 0; i < day->count; i++)
        most += LK_MAX(day->bursts[i].stored->group_count, 1);
    if (!(self->all = lk_alloc_zeroed(most * sizeof *self->all, error)) ||
        !(self->setups = lk_alloc_zeroed(most * sizeof *self->setups, error)))
        return false;
    for (size_t i = 0; i < day->count; i++) {
        const lk_stored_burst *burst = day->bursts[i].stored;
        for (int group = burst->group_count ? 0 : LK_NO_GROUP; group < burst->group_count;
             group++) {
            const lk_path path = lk_export_product_path(day, burst, self->stage, group);
            if (lk_exists(path.text) &&
                !add_product(self, (product){burst, .group = group}, path.text, error))
                self->failed = !lk_fail_logged("%s", error->text);
        }
    }
    return true;
}

static bool are_of_one_series(const product *a, const product *b)
{
    return a->setup == b->setup && a->repeat == b->repeat && a->burst->bayer == b->burst->bayer &&
           lk_shape_equal(a->burst->format.shape, b->burst->format.shape) &&
           (a->row_order == LK_BOTTOM_UP) == (b->row_order == LK_BOTTOM_UP);
}

static int by_series_and_time(const void *left, const void *right)
{
    const product *a = left, *b = right;
    if (a->series != b->series)
        return a->series - b->series;
    return a->burst < b->burst ? -1 : a->burst > b->burst; /* Their list is in time order. */
}

static bool sort_into_series(exporter *self, lk_error *error)
{
    int *setups = calloc(2 * (size_t)self->count + 1, sizeof *setups);
    if (!setups ||
        (self->count && !lk_setups_group(self->setups, self->count, &series_cards, setups))) {
        free(setups);
        return lk_fail_memory(error);
    }
    int *firsts = setups + self->count; /* the first product of each series */
    for (int i = 0; i < self->count; i++) {
        product *item = &self->all[i];
        item->setup = setups[i];
        for (int j = i - 1; j >= 0 && self->all[j].burst == item->burst; j--)
            item->repeat += self->all[j].setup == item->setup;
        while (item->series < self->series_count &&
               !are_of_one_series(item, &self->all[firsts[item->series]]))
            item->series++;
        if (item->series == self->series_count)
            firsts[self->series_count++] = i;
    }
    free(setups);
    qsort(self->all, self->count, sizeof *self->all, by_series_and_time);
    return true;
}

static lk_picture picture_of(const exporter *self, const float *pixels)
{
    return (lk_picture){pixels, self->series->burst->format.shape, self->cards, self->time,
                        self->scale};
}

static void show_written(const exporter *self, const char *path, int images)
{
    lk_path line = lk_path_of("%s: %d image%s", path, images, images == 1 ? "" : "s");
    if (self->day->format != LK_AS_FITS)
        lk_append(line.text, sizeof line.text, "; black is %.9g and white %.9g", self->scale.black,
                  self->scale.white);
    lk_show_line(line.text);
}

/* Single images */

static bool copy_file(const char *from, const char *to, lk_error *error)
{
    const int source = lk_open_input(from, error),
              fd = source >= 0 ? lk_output_begin(to, error) : -1;
    ssize_t sent = -1;
    while (fd >= 0 && (sent = sendfile(fd, source, NULL, INT_MAX)) > 0)
        continue;
    const bool ok =
        fd >= 0 && lk_part_end(NULL, fd, sent == 0 || lk_fail_errno(error, "write failed"), to,
                               LK_SAVE_NEW, error);
    if (source >= 0)
        close(source);
    return ok;
}

static bool write_image(exporter *self, const product *item, const char *path, lk_error *error)
{
    if (self->day->format == LK_AS_FITS)
        return copy_file(item->path, path, error);
    if (!read_product(self, item, self->pixels, error))
        return false;
    const lk_picture picture = picture_of(self, self->pixels);
    return (self->day->format == LK_AS_TIFF ? lk_picture_save_tiff
                                            : lk_picture_save_png)(&picture, path, error);
}

static void write_images(exporter *self)
{
    lk_error error;
    const product *end = self->series + self->length;
    for (const product *item = self->series; item < end && self->day->format != LK_AS_FITS;
         item++) {
        lk_show_progress("images measured", item - self->series, self->length);
        if (read_product(self, item, self->pixels, &error)) /* A failure shows below. */
            lk_grey_scale_widen(&self->scale, self->pixels, item->burst->format.shape);
    }
    for (const product *item = self->series; item < end; item++) {
        const lk_path path =
            lk_output_of_burst(self->day->out, item->burst, item->group, self->day->suffix);
        if (write_image(self, item, path.text, &error))
            show_written(self, path.text, 1);
        else
            self->failed = !lk_fail_logged("%s", error.text);
    }
}

/* A movie */

static bool read_for_alignment(void *context, int number, float *pixels, lk_error *error)
{
    exporter *self = context;
    return read_product(self, &self->series[number], pixels, error);
}

/*
 * Paints image `number` onto `canvas`, aligned. Its empty margin keeps what the movie showed
 * before, since a black one would flicker. The canvas starts as the first image, unmoved.
 */
static bool paint(exporter *self, lk_movie_aligner *aligner, int number, float *canvas,
                  lk_error *error)
{
    const size_t count = lk_pixel_count(aligner->shape);
    if (!read_product(self, &self->series[number], self->pixels, error))
        return false;
    if (number == 0)
        memcpy(canvas, self->pixels, count * sizeof *canvas);
    if (!lk_movie_aligner_move(aligner, number, self->pixels, error))
        return false;
    for (size_t i = 0; i < count; i++)
        canvas[i] = lk_is_finite(self->pixels[i]) ? self->pixels[i] : canvas[i];
    return true;
}

/* The scale is measured on the moved images, because interpolation can raise a peak. */
static bool encode_movie(exporter *self, lk_movie_aligner *aligner, const char *path,
                         lk_error *error)
{
    float *canvas = lk_alloc_zeroed(lk_pixel_count(aligner->shape) * sizeof *canvas, error);
    bool ok = canvas != NULL;
    for (int i = 0; ok && i < self->length; i++) {
        lk_show_progress("images measured", i, self->length);
        if ((ok = paint(self, aligner, i, canvas, error)))
            lk_grey_scale_widen(&self->scale, canvas, aligner->shape);
    }
    lk_movie movie = {.path = path};
    for (int i = 0; ok && i < self->length; i++) {
        lk_show_progress("images written", i, self->length);
        ok = paint(self, aligner, i, canvas, error);
        const lk_picture picture = picture_of(self, canvas);
        ok = ok && lk_movie_add(&movie, &picture, error);
    }
    free(canvas);
    return lk_movie_end(&movie, ok, error);
}

static bool write_movie(exporter *self, lk_error *error)
{
    const lk_stored_burst *first = self->series->burst;
    const lk_path path = lk_path_of_group(
        lk_path_of("%s/%s/%s/%s.ser", self->day->out, first->channel, first->address.day,
                   self->stage == LK_STACK ? "stacked" : "reconstructed")
            .text,
        self->series_count > 1 ? self->series->series : LK_NO_GROUP);
    lk_movie_aligner aligner = {first->format.shape, first->bayer, self->length, read_for_alignment,
                                .context = self};
    const bool ok = lk_check_free(path.text, error) && lk_movie_aligner_open(&aligner, error) &&
                    encode_movie(self, &aligner, path.text, error);
    if (ok)
        show_written(self, path.text, self->length);
    if (ok && aligner.unmatched > 0)
        lk_log(LK_WARNING,
               "%s: %d of its %d images match none before them, so the movie jumps there",
               path.text, aligner.unmatched, self->length);
    lk_movie_aligner_close(&aligner);
    return ok;
}

static bool write_series(exporter *self, lk_error *error)
{
    self->scale = (lk_grey_scale){0};
    self->pixels =
        lk_alloc_zeroed(lk_pixel_count(self->series->burst->format.shape) * sizeof(float), error);
    bool ok = self->pixels != NULL;
    if (ok && self->day->format == LK_AS_SER)
        ok = write_movie(self, error);
    else if (ok)
        write_images(self);
    free(self->pixels);
    return ok;
}

lk_path lk_export_product_path(const lk_export_day *day, const lk_stored_burst *burst,
                               lk_stage stage, int group)
{
    lk_layout layout;
    const char *named = stage == LK_STACK ? day->output->stacked : day->output->reconstructed;
    if (!lk_stored_burst_layout(burst, &layout, &(lk_error){0}))
        return lk_path_of("%s", "");
    if (*named)
        layout.folders[lk_stage_folder(stage)] = lk_path_of("%s", named);
    return lk_layout_product(&layout, stage, &burst->address, group);
}

bool lk_export_products(const lk_export_day *day, lk_stage stage)
{
    lk_error error;
    exporter self = {day, .stage = stage};
    const bool is_listed = (list_products(&self, &error) && sort_into_series(&self, &error)) ||
                           lk_fail_logged("%s", error.text);
    for (int first = 0; is_listed && first < self.count; first += self.length) {
        self.series = &self.all[first];
        self.length = 1;
        while (first + self.length < self.count &&
               self.series[self.length].series == self.series->series)
            self.length++;
        if (!write_series(&self, &error))
            self.failed = !lk_fail_logged("%s", error.text);
    }
    for (int i = 0; i < self.count; i++)
        free(self.all[i].path);
    free(self.all);
    free(self.setups);
    json_decref(self.cards);
    return is_listed && !self.failed;
}
