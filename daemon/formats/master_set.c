#include "daemon/formats/master_set.h"

#include <stdlib.h>

#include "daemon/formats/calibration_files.h"
#include "daemon/formats/flat_field.h"
#include "daemon/pipeline/bad_pixels.h"
#include "daemon/pipeline/dark_check.h"
#include "daemon/pipeline/outlier_frames.h"

/* As a share of a flat's light. No change of a camera's offset or temperature comes near it. */
static const double max_light_in_dark = 0.2;

/* Per pixel: a master, and its calibration with that of its Bayer cells. */
enum { MASTER_BYTES = 14 };

void lk_master_list_retain(const lk_master_list *self)
{
    for (int i = 0; i < self->count; i++)
        lk_calibration_ref(self->at[i].maps);
}

void lk_master_list_release(const lk_master_list *self)
{
    for (int i = 0; i < self->count; i++)
        lk_calibration_unref(self->at[i].maps);
}

static bool is_latest_of_kind(const lk_master_list *self, int number)
{
    for (int i = number + 1; i < self->count; i++)
        if (self->at[i].kind == self->at[number].kind)
            return false;
    return true;
}

size_t lk_master_list_extra_bytes(const lk_master_list *self)
{
    size_t pixels = 0;
    for (int i = 0; i < self->count; i++)
        pixels += is_latest_of_kind(self, i) ? 0 : lk_pixel_count(self->at[i].setup.shape);
    return pixels * MASTER_BYTES;
}

static lk_calibration_part part_of(lk_kind kind)
{
    return kind == LK_DARK ? LK_PART_DARK : LK_PART_FLAT;
}

/* Choosing */

/* Returns the best master's calibration, or else `fallback`. */
static lk_calibration *find_best(const lk_master_list *self, lk_kind kind,
                                 const lk_master_setup *setup, lk_calibration *fallback,
                                 lk_error *lack)
{
    lk_calibration *best = fallback;
    double least = INFINITY;
    for (int i = self->count - 1; i >= 0; i--) {
        const double mismatch = lk_master_mismatch(&self->at[i].setup, setup, kind);
        if (self->at[i].kind == kind && mismatch < least) {
            least = mismatch;
            best = self->at[i].maps;
        }
    }
    if (isinf(least)) {
        char label[LK_SETUP_LABEL_SIZE];
        lk_master_setup_describe(setup, kind, label);
        lk_append(lack->text, sizeof lack->text, "%sno %s for %s", lack->text[0] ? "; " : "",
                  lk_kind_names[kind], label);
    }
    return best;
}

/* Returns NULL if out of memory. */
static lk_calibration *pair_up(lk_calibration *dark, lk_calibration *gain)
{
    lk_calibration *pair = lk_calibration_borrow(dark, gain);
    bool ok = pair != NULL;
    for (lk_calibration_part part = 0; ok && part < LK_CALIBRATION_PARTS; part++)
        ok = lk_calibration_set_file(pair, part, (part == LK_PART_DARK ? dark : gain)->files[part],
                                     &(lk_error){""});
    if (!ok) {
        lk_calibration_unref(pair);
        return NULL;
    }
    lk_calibration_set_digest(pair);
    return pair;
}

lk_calibration *lk_master_list_choose(const lk_master_list *self, const lk_channel_params *params,
                                      const lk_master_setup *setup, lk_master_choice *choice)
{
    lk_calibration *from_files = params->scoring.calibration, *dark = from_files,
                   *gain = from_files;
    choice->missing.text[0] = '\0';
    /* Files that do not suit the frames are returned, so that the burst reports them. */
    if (from_files && (!lk_shape_equal(from_files->shape, setup->shape) ||
                       lk_row_orders_clash(from_files->row_order, setup->row_order)))
        return lk_calibration_ref(from_files);
    if (strcmp(params->dark, LK_LATEST) == 0)
        dark = find_best(self, LK_DARK, setup, from_files, &choice->missing);
    if (strcmp(params->flat, LK_LATEST) == 0)
        gain = find_best(self, LK_FLAT, setup, from_files, &choice->missing);
    if (!dark || !gain || dark == gain)
        return lk_calibration_ref(dark ? dark : gain);
    const lk_calibration *previous = choice->previous;
    if (!previous || previous->dark_owner != dark || previous->gain_owner != gain) {
        lk_calibration_unref(choice->previous);
        choice->previous = pair_up(dark, gain);
    }
    return lk_calibration_ref(choice->previous);
}

/* Making a master's calibration */

static void blank(float *pixels, const bool *is_bad, lk_shape shape)
{
    for (size_t i = 0; i < lk_pixel_count(shape); i++)
        pixels[i] = is_bad[i] ? NAN : pixels[i];
}

/* The dark's hot pixels are listed before they are masked, to check it against frames by them. */
static bool apply_dark(lk_calibration *maps, const lk_master_frame *dark, bool *is_bad,
                       lk_error *error)
{
    memcpy(maps->dark, dark->pixels, lk_pixel_count(maps->shape) * sizeof(float));
    lk_dark_find_traits(maps);
    lk_mark_bad_in_dark(is_bad, dark->pixels, maps->shape, dark->noise);
    blank(maps->dark, is_bad, maps->shape);
    return lk_calibration_apply(maps, LK_PART_DARK, maps->dark, NULL, error);
}

/* Returns the calibration of the files, if that suits frames of `shape`. */
static const lk_calibration *files_for(const lk_master_set *self, lk_shape shape)
{
    return self->from_files && lk_shape_equal(self->from_files->shape, shape) ? self->from_files
                                                                              : NULL;
}

static bool make_field(const lk_master_set *self, const lk_master_frame *flat, lk_flat_field *field,
                       lk_error *error)
{
    const lk_calibration *files = files_for(self, flat->setup.shape);
    lk_flat_dark dark = lk_flat_dark_choose(&flat->setup, self->masters, self->list.count);
    if ((!dark.shorter || dark.has_other_exposure) && files && files->files[LK_PART_DARK])
        dark = (lk_flat_dark){files->dark, .longer = files->dark};
    return lk_flat_field_make(field, flat, dark, error);
}

/* With `flat` LK_LATEST the gain of the files is their mask. Otherwise no flat is chosen. */
static bool apply_flat(const lk_master_set *self, lk_calibration *maps, const lk_master_frame *flat,
                       bool *is_bad, lk_error *error)
{
    const lk_calibration *files = files_for(self, maps->shape);
    lk_flat_field field;
    bool ok = make_field(self, flat, &field, error);
    if (ok) {
        lk_mark_bad_in_flat(is_bad, field.pixels, maps->shape);
        for (size_t i = 0; files && i < lk_pixel_count(maps->shape); i++)
            is_bad[i] |= isnan(files->gain[i]);
        blank(field.pixels, is_bad, maps->shape);
        ok = lk_calibration_apply(maps, LK_PART_FLAT, field.pixels, field.colour_levels, error) &&
             lk_calibration_set_file(maps, LK_PART_MASK, files ? files->files[LK_PART_MASK] : NULL,
                                     error);
    }
    free(field.pixels);
    return ok;
}

static lk_calibration *make_maps(const lk_master_set *self, const lk_master_frame *master,
                                 const char *file, lk_error *error)
{
    const lk_shape shape = master->setup.shape;
    lk_calibration *maps = lk_calibration_with_cells(shape, error);
    bool *is_bad = lk_alloc_zeroed(lk_pixel_count(shape) * sizeof *is_bad, error);
    const bool ok = maps && is_bad &&
                    (master->kind == LK_DARK ? apply_dark(maps, master, is_bad, error)
                                             : apply_flat(self, maps, master, is_bad, error)) &&
                    lk_calibration_set_file(maps, part_of(master->kind), file, error);
    free(is_bad);
    if (!ok) {
        lk_calibration_unref(maps);
        lk_error_prefix(error, "%s", file);
        return NULL;
    }
    maps->row_order = master->setup.row_order;
    lk_calibration_set_digest(maps);
    return maps;
}

/* The set */

static void remove_at(lk_master_set *self, int number)
{
    lk_calibration_unref(self->list.at[number].maps);
    lk_master_frame_free(&self->masters[number]);
    self->list.count--;
    for (int i = number; i < self->list.count; i++) {
        self->list.at[i] = self->list.at[i + 1];
        self->masters[i] = self->masters[i + 1];
        self->series[i] = self->series[i + 1];
    }
}

void lk_master_set_clear(lk_master_set *self)
{
    while (self->list.count > 0)
        remove_at(self, self->list.count - 1);
    lk_calibration_unref(self->from_files);
    self->from_files = NULL;
}

const char *lk_master_set_file(const lk_master_set *self, int number)
{
    return self->list.at[number].maps->files[part_of(self->list.at[number].kind)];
}

/* Makes the calibration of each flat again. Unless `shape` is NULL, it skips flats of others. */
static bool refresh_flats(lk_master_set *self, const lk_shape *shape, lk_error *error)
{
    bool ok = true;
    for (int i = self->list.count - 1; i >= 0; i--) {
        const lk_master_frame *flat = &self->masters[i];
        if (flat->kind != LK_FLAT || (shape && !lk_shape_equal(*shape, flat->setup.shape)))
            continue;
        lk_calibration *maps = make_maps(self, flat, lk_master_set_file(self, i), error);
        if (maps) {
            lk_calibration_unref(self->list.at[i].maps);
            self->list.at[i].maps = maps;
        } else {
            remove_at(self, i);
            ok = false;
        }
    }
    return ok;
}

bool lk_master_set_use_files(lk_master_set *self, lk_calibration *from_files, lk_error *error)
{
    if (from_files == self->from_files)
        return true;
    lk_calibration_unref(self->from_files);
    self->from_files = lk_calibration_ref(from_files);
    return refresh_flats(self, NULL, error);
}

/* Returns the number of the latest master of the same kind and setup, or -1. */
static int find_same(const lk_master_set *self, const lk_master_frame *master)
{
    int i = self->list.count - 1;
    while (i >= 0 &&
           !(self->masters[i].kind == master->kind &&
             lk_master_setups_equal(&self->masters[i].setup, &master->setup, master->kind)))
        i--;
    return i;
}

static double level_of(const lk_master_frame *master)
{
    lk_frame_profile profile;
    lk_frame_profile_measure(&profile, master->pixels, master->setup.shape);
    return profile.level;
}

/* An open shutter shows only by comparison: with the `earlier` dark, and with a flat. */
static bool check_unlit(const lk_master_set *self, const lk_master_frame *dark,
                        const lk_master_frame *earlier, lk_error *error)
{
    int i = self->list.count - 1;
    while (i >= 0 &&
           !(self->masters[i].kind == LK_FLAT &&
             isfinite(lk_master_mismatch(&dark->setup, &self->masters[i].setup, LK_DARK))))
        i--;
    if (i < 0)
        return true;
    const double level = level_of(dark), black = level_of(earlier),
                 white = level_of(&self->masters[i]);
    return level - black <= max_light_in_dark * (white - black) ||
           lk_fail(error,
                   "it seems to be lit: it is at %.4g, the earlier dark at %.4g and a flat at %.4g",
                   level, black, white);
}

bool lk_master_set_prepare(const lk_master_set *self, lk_master_frame *master, int64_t series,
                           lk_error *error)
{
    blank(master->pixels, master->is_unreliable, master->setup.shape);
    free(master->is_unreliable);
    master->is_unreliable = NULL;
    lk_flat_field field = {0};
    const int same = find_same(self, master);
    const bool ok = master->kind == LK_FLAT
                        ? make_field(self, master, &field, error)
                        : same < 0 || check_unlit(self, master, &self->masters[same], error);
    free(field.pixels);
    if (ok && series != 0 && same >= 0 && self->series[same] == series)
        lk_master_frame_extend(master, &self->masters[same]);
    return ok;
}

/* Returns the oldest master of `kind`, or -1 if the set has no more than one. */
static int find_oldest_of_several(const lk_master_list *list, lk_kind kind)
{
    for (int i = 0; i < list->count; i++)
        if (list->at[i].kind == kind && !is_latest_of_kind(list, i))
            return i;
    return -1;
}

/* Every flat needs a dark, so the flats go first. The set must have several of some kind. */
static void drop_oldest(lk_master_set *self)
{
    const int flat = find_oldest_of_several(&self->list, LK_FLAT);
    remove_at(self, flat >= 0 ? flat : find_oldest_of_several(&self->list, LK_DARK));
    self->dropped++;
}

bool lk_master_set_add(lk_master_set *self, lk_master_frame *master, const char *file,
                       int64_t series, lk_error *error)
{
    lk_calibration *maps = make_maps(self, master, file, error);
    if (!maps) {
        lk_master_frame_free(master);
        return false;
    }
    for (int same; (same = find_same(self, master)) >= 0;)
        remove_at(self, same);
    if (self->list.count == LK_MAX_MASTERS)
        drop_oldest(self);
    const int number = self->list.count++;
    self->list.at[number] = (struct lk_listed_master){master->kind, master->setup, maps};
    self->masters[number] = *master;
    self->series[number] = series;
    master->pixels = NULL;
    master->is_unreliable = NULL;
    while (lk_master_list_extra_bytes(&self->list) > self->max_extra_bytes)
        drop_oldest(self);
    return master->kind == LK_FLAT || refresh_flats(self, &master->setup.shape, error);
}
