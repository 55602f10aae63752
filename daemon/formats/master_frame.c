#include "daemon/formats/master_frame.h"

#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/reader.h"
#include "daemon/formats/fits/writer.h"
#include "daemon/pipeline/bayer_detection.h"
#include "daemon/pipeline/clipped_mean.h"
#include "daemon/pipeline/screening/rules.h"

static const struct {
    /*
     * Two masters show the same sensor if their mean distance is within one frame's noise, which
     * dwarfs that of a master, or within this share of their level.
     */
    double max_distance_share;
    double max_flat_error; /* A flat that is less certain is as uneven as many a sensor. */
} limits = {.max_distance_share = 0.02, .max_flat_error = 0.01};

void lk_master_frame_free(lk_master_frame *self)
{
    free(self->pixels);
    free(self->is_unreliable);
    self->pixels = NULL;
    self->is_unreliable = NULL;
}

/* What the first reading keeps of a frame. */
typedef struct frame_record {
    lk_frame_profile profile; /* It comes first, so that its address is the record's. */
    lk_pixel_layout pixel_layout;
    lk_pixel_type type;
} frame_record;

typedef struct combiner {
    const lk_master_source *source;
    frame_record *records; /* These three have an element for each frame. */
    lk_master_setup *setups;
    int *groups;
    lk_frame_profile **members; /* of the current group */
    int member_count;
} combiner;

static int number_of(const combiner *self, const lk_frame_profile *profile)
{
    return (int)((const frame_record *)profile - self->records);
}

static bool profile_frames(combiner *self, lk_error *error)
{
    const lk_master_source *source = self->source;
    float *plane = NULL;
    size_t capacity = 0;
    bool ok = true;
    for (int i = 0, index = 0; i < source->count; i++) {
        lk_frame frame = {0};
        if (!(ok = source->read(source->context, i, &frame, error)))
            break;
        const lk_shape shape = frame.format.shape;
        if (lk_pixel_count(shape) > capacity) {
            free(plane);
            capacity = lk_pixel_count(shape);
            if (!(ok = (plane = lk_alloc_zeroed(capacity * sizeof *plane, error))))
                break;
        }
        lk_pixels_to_floats(plane, frame.pixels, frame.format);
        lk_frame_profile_measure(&self->records[i].profile, plane, shape);
        self->records[i].pixel_layout = frame.pixel_layout;
        self->records[i].type = frame.format.type;
        const bool continues =
            i > 0 && frame.index > index && lk_shape_equal(shape, self->setups[i - 1].shape);
        self->setups[i] = continues ? self->setups[i - 1] : lk_master_setup_unstated(&frame);
        lk_master_setup_update(&self->setups[i], frame.cards);
        index = frame.index;
    }
    free(plane);
    return ok;
}

static bool read_member(void *context, int member, float *pixels, lk_error *error)
{
    const combiner *self = context;
    const int number = number_of(self, self->members[member]);
    lk_frame frame = {0};
    if (!self->source->read(self->source->context, number, &frame, error))
        return false;
    if (!lk_shape_equal(frame.format.shape, self->setups[number].shape))
        return lk_fail(error, "frame %d changed while it was being read", number);
    lk_pixels_to_floats(pixels, frame.pixels, frame.format);
    return true;
}

/* Lists the frames of `group` that are still in use, in their order. */
static void list_members(combiner *self, int group)
{
    self->member_count = 0;
    for (int i = 0; i < self->source->count; i++)
        if (self->groups[i] == group && self->records[i].profile.use == LK_FRAME_USED)
            self->members[self->member_count++] = &self->records[i].profile;
}

static void remark_on(const combiner *self, lk_master_result *result, lk_frame_use use, int all,
                      const char *what)
{
    int count = 0, first = 0;
    for (int i = self->source->count - 1; i >= 0; i--) {
        if (self->groups[i] == result->group && self->records[i].profile.use == use) {
            count++;
            first = i;
        }
    }
    if (count > 0)
        lk_append(result->remark.text, sizeof result->remark.text,
                  "%s%d of its %d frames are %s and are left out; the first is frame %d",
                  result->remark.text[0] ? "; " : "", count, all, what, first);
}

static void drop_if_mostly_unreliable(lk_master_result *result)
{
    const size_t pixels = lk_pixel_count(result->master.setup.shape);
    size_t unreliable = 0;
    for (size_t i = 0; i < pixels; i++)
        unreliable += result->master.is_unreliable[i];
    if (2 * unreliable <= pixels)
        return;
    lk_error_set(&result->remark, "most of its pixels are saturated");
    lk_master_frame_free(&result->master);
}

static void remark_on_noise(const combiner *self, lk_master_result *result)
{
    const lk_master_frame *master = &result->master;
    const double share = master->noise * self->members[0]->scale / self->members[0]->level;
    if (master->kind == LK_FLAT && share / sqrt(master->frames) > limits.max_flat_error)
        lk_append(result->remark.text, sizeof result->remark.text,
                  "%sits frames vary by %.2g%%, so their mean is uncertain by %.2g%%; take more, "
                  "with more light or away from sunspots",
                  result->remark.text[0] ? "; " : "", 100 * share,
                  100 * share / sqrt(master->frames));
}

/* A flat's colours show in its pixels, even if no card names them. */
static bool is_bayer(const lk_master_frame *master, lk_pixel_layout stated)
{
    lk_frame frame = {{master->setup.shape, LK_FLOAT32}, stated, .pixels = master->pixels};
    if (master->kind == LK_FLAT)
        lk_bayer_detect(&frame);
    return frame.pixel_layout.bayer;
}

static bool average_members(combiner *self, double saturation, lk_master_frame *master,
                            lk_error *error)
{
    const lk_clipped_mean_input input = {
        master->kind,  master->setup.shape, saturation, self->member_count,
        self->members, read_member,         self};
    lk_clipped_mean mean;
    const bool ok = lk_clipped_mean_compute(&mean, &input, error);
    master->pixels = mean.pixels;
    master->is_unreliable = mean.is_unreliable;
    master->noise = mean.noise;
    master->frames = self->member_count;
    const double first_exposure = master->setup.exposure;
    for (int i = 0; i < self->member_count; i++)
        master->setup.exposure +=
            (self->setups[number_of(self, self->members[i])].exposure - first_exposure) /
            master->frames;
    master->bayer =
        ok && is_bayer(master, self->records[number_of(self, self->members[0])].pixel_layout);
    return ok;
}

static bool combine_group(combiner *self, int group, int group_count, lk_error *error)
{
    const lk_master_source *source = self->source;
    list_members(self, group);
    const int all = self->member_count, first = number_of(self, self->members[0]);
    lk_master_result result = {
        {source->kind, .setup = self->setups[first]}, group, .group_count = group_count};
    const double known = lk_saturation_of(self->records[first].type, source->saturation).level;
    const double saturation = lk_find_saturation(self->members, all, source->kind, known);
    bool ok = true;
    if (lk_find_outlier_frames(self->members, all, source->kind, saturation, &result.remark)) {
        remark_on(self, &result, LK_FRAME_SATURATED, all, "saturated");
        remark_on(self, &result, LK_FRAME_UNLIKE, all, "unlike the rest");
        list_members(self, group);
        ok = average_members(self, saturation, &result.master, error);
        remark_on_noise(self, &result);
        if (ok)
            drop_if_mostly_unreliable(&result);
    }
    ok = ok && source->take(source->context, &result, error);
    lk_master_frame_free(&result.master);
    return ok;
}

static bool combine(combiner *self, lk_error *error)
{
    const lk_master_source *source = self->source;
    if (!profile_frames(self, error))
        return false;
    const int group_count =
        source->ignores_setup
            ? 1
            : lk_master_setups_group(self->setups, source->count, source->kind, self->groups);
    bool ok = group_count > 0 || lk_fail_memory(error);
    for (int group = 0; ok && group < group_count; group++)
        ok = combine_group(self, group, group_count, error);
    return ok;
}

bool lk_master_frames_combine(const lk_master_source *source, lk_error *error)
{
    if (source->count < 1)
        return lk_fail(error, "it has no frames");
    combiner self = {source, calloc(source->count, sizeof *self.records),
                     calloc(source->count, sizeof *self.setups),
                     calloc(source->count, sizeof *self.groups),
                     .members = calloc(source->count, sizeof(lk_frame_profile *))};
    const bool ok = self.records && self.setups && self.groups && self.members
                        ? combine(&self, error)
                        : lk_fail_memory(error);
    free(self.records);
    free(self.setups);
    free(self.groups);
    free(self.members);
    return ok;
}

static bool are_alike(const lk_master_frame *one, const lk_master_frame *other)
{
    lk_frame_profile a, b;
    lk_frame_profile_measure(&a, one->pixels, one->setup.shape);
    lk_frame_profile_measure(&b, other->pixels, other->setup.shape);
    const double distance =
        lk_frame_profile_distance(&a, &b, one->kind == LK_FLAT ? a.level / b.level : 1);
    return distance <= fmax(one->noise, limits.max_distance_share * fabs(a.level));
}

bool lk_master_frame_extend(lk_master_frame *self, const lk_master_frame *earlier)
{
    if (!are_alike(self, earlier))
        return false;
    self->frames += earlier->frames;
    const double share = (double)earlier->frames / self->frames;
    for (size_t i = 0; i < lk_pixel_count(self->setup.shape); i++)
        self->pixels[i] += (float)(share * (earlier->pixels[i] - self->pixels[i]));
    self->setup.exposure += share * (earlier->setup.exposure - self->setup.exposure);
    return true;
}

json_t *lk_master_frame_cards(const lk_master_frame *self)
{
    json_t *cards = lk_master_setup_cards(&self->setup);
    lk_cards_add(cards, "IMAGETYP", json_string(lk_kind_names[self->kind]), "");
    lk_cards_add(cards, "NCOMBINE", json_integer(self->frames), "frames in this mean");
    lk_cards_add(cards, "CALNOISE", json_real(self->noise), "rms of a pixel in one of them");
    lk_cards_add(cards, "CAL8BIT", json_boolean(self->setup.is_8_bit), "whether they had 8 bits");
    lk_cards_add(cards, "CALBAYER", json_boolean(self->bayer), "whether they had Bayer colours");
    return cards;
}

static bool write_image(int fd, lk_view image, json_t *cards, lk_error *error)
{
    lk_fits_writer writer;
    return lk_fits_begin(&writer, fd, (lk_format){{image.rows, image.cols}, image.type}, 0, cards,
                         error) &&
           lk_fits_end(&writer, lk_fits_add_plane(&writer, image.pixels, error), error);
}

bool lk_master_image_save(const lk_open_folders *in, const char *path, lk_view image, json_t *cards,
                          lk_save_mode mode, lk_error *error)
{
    const bool has_folder =
        (cards || lk_fail_memory(error)) && lk_make_folder_in(in, lk_path_parent(path).text, error);
    const int fd = has_folder ? lk_part_begin(in, path, error) : -1;
    const bool ok =
        fd >= 0 && lk_part_end(in, fd, write_image(fd, image, cards, error), path, mode, error);
    json_decref(cards);
    return ok;
}

static bool read_description(lk_master_frame *self, const lk_frame *frame, lk_error *error)
{
    json_t *cards = json_loads(frame->cards, 0, NULL);
    const int kind = lk_name_find(lk_kind_names, lk_cards_text(cards, "IMAGETYP"));
    self->kind = kind == LK_FLAT ? LK_FLAT : LK_DARK;
    self->setup = lk_master_setup_unstated(frame);
    lk_master_setup_update(&self->setup, frame->cards);
    self->setup.is_8_bit = json_is_true(lk_cards_value(cards, "CAL8BIT"));
    self->bayer = json_is_true(lk_cards_value(cards, "CALBAYER"));
    self->frames = (int)json_integer_value(lk_cards_value(cards, "NCOMBINE"));
    self->noise = lk_cards_number(cards, "CALNOISE", 0);
    json_decref(cards);
    return (kind == (int)self->kind && self->frames > 0) ||
           lk_fail(error, "it is not a master dark or flat");
}

bool lk_master_frame_load(lk_master_frame *self, const char *path, lk_error *error)
{
    *self = (lk_master_frame){0};
    lk_fits_reader *reader = lk_fits_open(path, error);
    if (!reader)
        return lk_fail_prefix(error, "%s", path);
    const lk_fits_image_list *images = lk_fits_images(reader);
    lk_frame frame = {{images->format.shape, LK_FLOAT32}, .pixel_layout = images->pixel_layout};
    const bool ok = (self->pixels = lk_alloc_zeroed(lk_format_bytes(frame.format), error)) &&
                    lk_fits_read(reader, 0, self->pixels, &frame, error) &&
                    read_description(self, &frame, error);
    lk_fits_close(reader);
    if (!ok)
        lk_master_frame_free(self);
    return ok || lk_fail_prefix(error, "%s", path);
}
