/* Exports the good frames of each burst: a cube or a SER file for each group, or a picture each. */
#include <stdlib.h>

#include "daemon/archive/cube.h"
#include "daemon/archive/stored_frames.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/solarnet.h"
#include "daemon/pipeline/dark_check.h"
#include "tools/lucky/commands/export/day.h"
#include "tools/lucky/display.h"

typedef struct exporter {
    const lk_export_day *day;
    lk_grey_scale scale; /* for frames that are not unsigned integers of up to 16 bits */
    bool has_fractions;  /* Some of those frames are not integers. */
    lk_settings recorded;

    /* The current burst, group and frame. */
    const lk_stored_burst *burst;
    lk_stored_frames frames;
    lk_kept_frames kept;
    lk_calibration *maps; /* NULL without --calibrated */
    lk_frame frame;
    void *raw;
    float *plane;
} exporter;

static bool is_missing(const exporter *self, size_t at)
{
    return !lk_is_finite(self->maps->gain[at]) || !lk_is_finite(self->maps->dark[at]);
}

/* Returns the mean of the nearest unmasked pixels of the same colour, or NaN if it has none. */
static float mean_of_neighbours(const exporter *self, int row, int col)
{
    const lk_shape shape = self->burst->format.shape;
    const int step = self->frame.pixel_layout.bayer ? 2 : 1;
    float sum = 0, count = 0;
    for (int y = row - step; y <= row + step; y += step) {
        for (int x = col - step; x <= col + step; x += step) {
            const size_t at = (size_t)y * shape.cols + x;
            if (y >= 0 && y < shape.rows && x >= 0 && x < shape.cols && !is_missing(self, at)) {
                sum += self->plane[at];
                count++;
            }
        }
    }
    return count > 0 ? sum / count : NAN;
}

/* Masked pixels are filled in, since a single NaN spoils a Fourier transform. */
static bool calibrate(exporter *self, lk_error *error)
{
    const lk_calibration *maps = self->maps;
    const lk_format format = self->burst->format;
    if (lk_row_orders_clash(maps->row_order, self->frame.pixel_layout.row_order))
        return lk_fail(error, "its ROWORDER is not that of the dark, flat or mask");
    if (!lk_dark_check(maps, lk_view_of(self->raw, format), error))
        return false;
    const size_t count = lk_pixel_count(format.shape), cols = format.shape.cols;
    for (size_t i = 0; i < count; i++)
        self->plane[i] = (self->plane[i] - maps->dark[i]) * maps->gain[i];
    for (size_t i = 0; i < count; i++)
        if (is_missing(self, i))
            self->plane[i] = mean_of_neighbours(self, (int)(i / cols), (int)(i % cols));
    return true;
}

static bool read_raw(void *context, int index, lk_error *error)
{
    exporter *self = context;
    lk_show_progress("frames read", index, self->burst->counts.expected);
    return lk_stored_frames_read(&self->frames, index, self->raw, &self->frame, error);
}

static bool read_plane(void *context, int index, lk_error *error)
{
    exporter *self = context;
    if (!read_raw(self, index, error))
        return false;
    lk_pixels_to_floats(self->plane, self->raw, self->burst->format);
    return !self->maps || calibrate(self, error) || lk_fail_prefix(error, "%s", self->frame.source);
}

static bool find_calibration(exporter *self, lk_error *error)
{
    lk_calibration_unref(self->maps);
    self->maps = NULL;
    if (!self->day->calibrated)
        return true;
    if (!lk_stored_settings_calibration(self->day->settings, self->burst, self->frames.manifest,
                                        self->kept.indices[0], &self->maps, error))
        return false;
    if (!self->maps)
        return lk_fail(error, "it was ranked without a dark or a flat; give them with --set "
                              "dark=FILE and --set flat=FILE, or leave out --calibrated");
    return lk_shape_equal(self->maps->shape, self->burst->format.shape) ||
           lk_fail(error, "the calibration is for frames of another shape");
}

/* Calls `visit` for each group of the burst that has frames to export. */
static bool visit_groups(exporter *self, const lk_stored_burst *burst,
                         bool (*visit)(exporter *, lk_error *), lk_error *error)
{
    self->burst = burst;
    self->kept.count = 0;
    self->raw = malloc(lk_format_bytes(burst->format));
    self->plane = calloc(lk_pixel_count(burst->format.shape), sizeof *self->plane);
    bool ok = ((self->raw && self->plane) || lk_fail_memory(error)) &&
              lk_stored_frames_open(&self->frames, burst, error) &&
              lk_stored_settings_find(self->day->settings, self->frames.manifest, false, error);
    while (ok && lk_kept_frames_next(self->frames.manifest, &self->kept))
        ok = find_calibration(self, error) && visit(self, error);
    free(self->raw);
    free(self->plane);
    return ok;
}

static bool needs_scale(const exporter *self, const lk_stored_burst *burst)
{
    const lk_pixel_type type = burst->format.type;
    return self->day->format != LK_AS_FITS &&
           (self->day->calibrated || (type != LK_UINT8 && type != LK_UINT16));
}

static bool widen_scale(exporter *self, lk_error *error)
{
    self->has_fractions |= self->maps || self->burst->format.type >= LK_FLOAT32;
    for (int i = 0; i < self->kept.count; i++) {
        if (!read_plane(self, self->kept.indices[i], error))
            return false;
        lk_grey_scale_widen(&self->scale, self->plane, self->burst->format.shape);
    }
    return true;
}

/* Integers that fit in 16 bits keep their values. */
static lk_grey_scale scale_of_burst(const exporter *self)
{
    if (!needs_scale(self, self->burst))
        return (lk_grey_scale){0, self->burst->format.type == LK_UINT8 ? UINT8_MAX : UINT16_MAX};
    const bool fits =
        !self->has_fractions && self->scale.black == 0 && self->scale.white <= UINT16_MAX;
    return fits ? (lk_grey_scale){0, UINT16_MAX} : self->scale;
}

static bool write_pictures(exporter *self, const char *path, lk_error *error)
{
    const lk_export_format format = self->day->format;
    lk_movie movie = {path, .is_8_bit = self->burst->format.type == LK_UINT8 && !self->maps};
    bool ok = true;
    for (int i = 0; ok && i < self->kept.count; i++) {
        const int index = self->kept.indices[i];
        if (!(ok = read_plane(self, index, error)))
            break;
        const lk_picture picture = {self->plane, self->burst->format.shape, self->frames.cards,
                                    self->frame.time, scale_of_burst(self)};
        const lk_path file = lk_path_of("%s/%04d%s", path, index, self->day->suffix);
        ok = format == LK_AS_SER    ? lk_movie_add(&movie, &picture, error)
             : format == LK_AS_TIFF ? lk_picture_save_tiff(&picture, file.text, error)
                                    : lk_picture_save_png(&picture, file.text, error);
    }
    return format == LK_AS_SER ? lk_movie_end(&movie, ok, error) : ok;
}

/* Gives `burst` what a cube's header and tables say of a frame, but not its pixels. */
static bool put_header(exporter *self, lk_burst *burst, int index, lk_error *error)
{
    if (!lk_stored_frames_read(&self->frames, index, NULL, &self->frame, error))
        return false;
    json_t *cards = self->frames.cards;
    if (self->maps)
        lk_cards_remove_matching(cards, "@(DATAMIN|DATAMAX|DATARMS|BITDEPTH)");
    if (self->maps && self->maps->files[LK_PART_DARK])
        lk_solarnet_add_step(cards, "DARK-SUBTRACTION", NULL, NULL);
    if (self->maps && self->maps->files[LK_PART_FLAT])
        lk_solarnet_add_step(cards, "FLATFIELDING", NULL, NULL);
    const lk_manifest_frame *entry = &self->frames.manifest->frames[index];
    lk_slot *slot = &burst->slots[index];
    *slot = (lk_slot){entry->verdict, entry->score, entry->rank,
                      .cards = json_dumps(cards, JSON_COMPACT)};
    memcpy(slot->time, self->frame.time, sizeof slot->time);
    return slot->cards || lk_fail_memory(error);
}

/* Returns the group as a burst that holds one frame at a time, with the settings that selected it.
 */
static lk_burst *new_streamed_burst(exporter *self, lk_error *error)
{
    const lk_manifest *manifest = self->frames.manifest;
    if (!lk_settings_from_manifest(&self->recorded, manifest->settings, error))
        return NULL;
    lk_channel_params *params = &self->recorded.defaults.params;
    memcpy(params->follow, self->burst->leader, sizeof params->follow);
    const lk_frame like = {
        .format = {manifest->format.shape, self->maps ? LK_FLOAT32 : manifest->format.type}};
    lk_burst *burst =
        lk_burst_new(&like, manifest->frame_count, params, self->maps ? self->plane : self->raw);
    if (!burst) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    burst->capacity = 1;
    burst->loader = (lk_frame_loader){self->maps ? read_plane : read_raw, .context = self};
    burst->keep_all = manifest->keep_all;
    burst->not_followed = manifest->not_followed;
    return burst;
}

static bool write_cube(exporter *self, const char *path, lk_error *error)
{
    /* Writing renumbers a manifest's planes, so it gets another than the one that is being read. */
    lk_manifest *manifest = lk_manifest_read(self->burst->manifest_path, error);
    lk_burst *burst = manifest ? new_streamed_burst(self, error) : NULL;
    bool ok = burst != NULL;
    for (int i = 0; ok && i < self->kept.count; i++)
        ok = put_header(self, burst, self->kept.indices[i], error);
    _Atomic int64_t progress = 0;
    const int fd = ok ? lk_output_begin(path, error) : -1;
    ok = fd >= 0 &&
         lk_part_end(NULL, fd, lk_cube_write(burst, manifest, fd, NULL, NULL, &progress, error),
                     path, LK_SAVE_NEW, error);
    lk_burst_unref(burst);
    lk_manifest_unref(manifest);
    return ok;
}

static bool write_group(exporter *self, lk_error *error)
{
    const lk_export_day *day = self->day;
    const bool is_folder = day->format == LK_AS_TIFF || day->format == LK_AS_PNG;
    lk_path line =
        lk_output_of_burst(day->out, self->burst, self->kept.group, is_folder ? "" : day->suffix);
    if (!(day->format == LK_AS_FITS ? write_cube : write_pictures)(self, line.text, error))
        return false;
    const lk_grey_scale scale = scale_of_burst(self);
    lk_append(line.text, sizeof line.text, ": %d %sframe%s", self->kept.count,
              self->maps ? "calibrated " : "", self->kept.count == 1 ? "" : "s");
    if (needs_scale(self, self->burst))
        lk_append(line.text, sizeof line.text, "; black is %.9g and white %.9g", scale.black,
                  scale.white);
    lk_show_line(line.text);
    return true;
}

bool lk_export_frames(const lk_export_day *day)
{
    static exporter self;
    lk_error error;
    bool ok = true;
    self = (exporter){.day = day};
    for (size_t i = 0; i < day->count; i++) /* A burst that fails here does so again below. */
        if (needs_scale(&self, day->bursts[i].stored))
            visit_groups(&self, day->bursts[i].stored, widen_scale, &error);
    for (size_t i = 0; i < day->count; i++)
        if (!visit_groups(&self, day->bursts[i].stored, write_group, &error))
            ok = lk_fail_logged("burst %s: %s", lk_stored_burst_label(self.burst).text, error.text);
    lk_calibration_unref(self.maps);
    lk_stored_frames_close(&self.frames);
    return ok;
}
