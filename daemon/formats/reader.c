#include "daemon/formats/reader.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "daemon/formats/fits/reader.h"
#include "daemon/formats/frame_cards.h"
#include "daemon/formats/rgb_detection.h"
#include "daemon/formats/ser.h"
#include "daemon/util/files.h"

/* Exactly one of the members is set. */
struct lk_reader {
    lk_fits_reader *fits;
    lk_ser_reader *ser;
    lk_array_reader *array;
};

/* The first bytes decide if they can, and otherwise the name: SER writers vary the signature. */
static bool is_ser(int fd, const char *path)
{
    char start[16] = "";
    const char *extension = strrchr(path, '.');
    if (pread(fd, start, sizeof start - 1, 0) < 0 || strncmp(start, "SIMPLE", 6) == 0)
        return false;
    return strstr(start, "-RECORDER") || (extension && strcasecmp(extension, ".ser") == 0);
}

static bool open_fits_or_ser(lk_reader *self, const char *path, lk_image_role role,
                             lk_read_options options, lk_error *error)
{
    const int fd = lk_open_input(path, error);
    if (fd < 0)
        return false;
    if (is_ser(fd, path))
        return (self->ser = lk_ser_open(fd, options.ser_order, error)) != NULL;
    close(fd);
    if (strcasestr(basename(path), ".ser.gz"))
        return lk_fail(error, "a SER file cannot be read while it is compressed; gunzip it");
    return (self->fits = lk_fits_open_role(path, role, options.max_decompressed_bytes, error)) !=
           NULL;
}

static lk_reader *new_reader(const char *path, lk_image_role role, lk_read_options options,
                             lk_error *error)
{
    lk_reader *self = lk_alloc_zeroed(sizeof *self, error);
    const lk_array *array = options.arrays[role];
    if (self && (array ? (self->array = lk_array_open(array, error)) != NULL
                       : open_fits_or_ser(self, path, role, options, error)))
        return self;
    free(self);
    return NULL;
}

/* A plane that cannot be read is not reported here, but when the caller reads it. */
static bool first_planes_look_like_rgb(lk_reader *self)
{
    lk_frame frame = {.format = {lk_reader_file_info(self).format.shape, LK_FLOAT64}};
    const size_t pixels = (size_t)frame.format.shape.rows * frame.format.shape.cols;
    double *plane = calloc(pixels, sizeof *plane);
    float *planes = calloc(3 * pixels, sizeof *planes);
    int count = 0;
    lk_error ignored;
    while (plane && planes && count < 3 && lk_reader_read(self, count, plane, &frame, &ignored))
        lk_pixels_to_floats(planes + count++ * pixels, plane, frame.format);
    const bool is_rgb = count == 3 && lk_planes_look_like_rgb(planes, frame.format.shape);
    free(planes);
    free(plane);
    return is_rgb;
}

/* Flats also differ only in brightness, so the pixels are examined only for `LK_ROLE_FRAMES`. */
static bool check_not_rgb(lk_reader *self, lk_image_role role, lk_error *error)
{
    const lk_fits_image_list *list = self->fits ? lk_fits_images(self->fits) : NULL;
    const char *evidence = list ? list->colour_evidence : NULL;
    const bool is_unstated =
        list ? list->meaning == LK_PLANES_UNSTATED : lk_array_may_be_rgb(self->array);
    if (is_unstated && role == LK_ROLE_FRAMES && !lk_reader_file_info(self).pixel_layout.bayer &&
        first_planes_look_like_rgb(self))
        evidence = "three planes, which show one instant at different brightness";
    else if (!list || list->meaning != LK_PLANES_ARE_COLOURS)
        return true;
    return lk_fail(error,
                   "it is an RGB picture, going by its %s, and only mono and Bayer frames can be "
                   "read; use raw frames, or split the colours first. If its planes are frames, "
                   "give it CTYPE3 = 'TIME'",
                   evidence);
}

lk_reader *lk_reader_open(const char *path, lk_image_role role, lk_read_options options,
                          lk_error *error)
{
    lk_reader *self = new_reader(path, role, options, error);
    if (!self || self->ser || check_not_rgb(self, role, error))
        return self;
    lk_reader_close(self);
    return NULL;
}

lk_reader *lk_reader_open_planes(const char *path, lk_read_options options, lk_error *error)
{
    return new_reader(path, LK_ROLE_FRAMES, options, error);
}

void lk_reader_close(lk_reader *self)
{
    if (!self)
        return;
    lk_fits_close(self->fits);
    lk_ser_close(self->ser);
    lk_array_close(self->array);
    free(self);
}

lk_file_info lk_reader_file_info(const lk_reader *self)
{
    if (self->ser)
        return lk_ser_file_info(self->ser);
    if (self->array)
        return lk_array_file_info(self->array);
    const lk_fits_image_list *list = lk_fits_images(self->fits);
    return (lk_file_info){list->format, list->pixel_layout, list->frame_count};
}

bool lk_reader_is_plain_cube(const lk_reader *self)
{
    if (!self->fits)
        return false;
    const lk_fits_image_list *list = lk_fits_images(self->fits);
    const lk_plane_axes *axes = &list->images->plane_axes;
    return list->image_count == 1 && !list->has_tables && axes->count == 1 &&
           axes->at[0].number == 3;
}

bool lk_reader_sequence_key(lk_reader *self, const lk_card_names *group_by, lk_sequence_key *key,
                            lk_error *error)
{
    static const lk_card_names burst = {1, {"BURST"}};
    const char *names[LK_MAX_GROUP_BY + 2] = {burst.at[0]};
    for (int i = 0; i < group_by->count; i++)
        names[i + 1] = group_by->at[i];
    json_t *cards = NULL; /* A SER file has no such cards. */
    if (self->fits && !(cards = lk_fits_cards_named(self->fits, names, error)))
        return false;
    *key = (lk_sequence_key){lk_setup_of_header(cards, group_by),
                             lk_setup_of_header(cards, &burst).cards[0].value};
    json_decref(cards);
    return true;
}

const char *lk_reader_damage(const lk_reader *self)
{
    return self->fits ? lk_fits_damage(self->fits) : NULL;
}

const char *lk_reader_warning(const lk_reader *self)
{
    return self->ser ? lk_ser_warning(self->ser) : NULL;
}

bool lk_reader_read(lk_reader *self, int64_t number, void *pixels, lk_frame *frame, lk_error *error)
{
    if (self->array)
        return lk_array_read(self->array, number, pixels, frame, error);
    return self->ser ? lk_ser_read(self->ser, number, pixels, frame, error)
                     : lk_fits_read(self->fits, number, pixels, frame, error);
}
