#include "tools/cli/inputs.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "daemon/io/digest.h"
#include "daemon/io/fits/reader.h"
#include "daemon/io/log.h"
#include "daemon/io/text.h"
#include "tools/cli/display.h"
#include "tools/cli/listing.h"

typedef struct file {
    const char *path;
    lk_format format;
    int64_t frames;
} file;

struct lk_inputs {
    lk_listing listing;
    file *files; /* the readable ones */
    size_t count;
    int frames_per_burst;
    bool failed;

    lk_fits_reader *reader;
    const file *reading;
};

static bool complain(lk_inputs *self, const char *path, const char *reason)
{
    lk_log(LK_ERROR, "%s: %s", path, reason);
    self->failed = true;
    return false;
}

/* The reader of the latest file stays open, since a gzipped one is inflated whole each time. */
static bool open_reader(lk_inputs *self, const file *wanted, lk_error *error)
{
    if (!self->reader || self->reading != wanted) {
        lk_fits_close(self->reader);
        self->reader = lk_fits_open(wanted->path, error);
        self->reading = wanted;
    }
    return self->reader != NULL;
}

lk_inputs *lk_inputs_open(char *const *paths, int count, int frames)
{
    lk_inputs *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->listing = lk_listing_make(paths, count);
    self->failed = self->listing.failed;
    self->frames_per_burst = frames ? frames : INT32_MAX;
    self->files = calloc(self->listing.count + 1, sizeof *self->files);
    if (!self->files) {
        lk_inputs_close(self);
        return NULL;
    }

    for (size_t i = 0; i < self->listing.count; i++) {
        lk_error error;
        file *next = &self->files[self->count];
        next->path = self->listing.paths[i];
        lk_show_progress("headers read", (int64_t)i, (int64_t)self->listing.count);
        if (!open_reader(self, next, &error)) {
            complain(self, next->path, error.text);
            continue;
        }
        if (lk_fits_damage(self->reader))
            complain(self, next->path, lk_fits_damage(self->reader));
        next->format = lk_fits_format(self->reader);
        next->frames = lk_fits_frame_count(self->reader);
        self->count++;
    }
    return self;
}

bool lk_inputs_close(lk_inputs *self)
{
    if (!self)
        return false;
    const bool ok = !self->failed;
    lk_hide_progress();
    lk_fits_close(self->reader);
    lk_listing_free(&self->listing);
    free(self->files);
    free(self);
    return ok;
}

int64_t lk_inputs_frame_count(const lk_inputs *self)
{
    int64_t frames = 0;
    for (size_t i = 0; i < self->count; i++)
        frames += self->files[i].frames;
    return frames;
}

/* A name that had to be changed to make an id gets a digest, to keep it apart from its like. */
static void name_burst(lk_input_burst *burst, const char *path)
{
    enum { LONGEST_STEM = 44 };
    const char *name = basename(path);
    const size_t length = lk_stem_length(name);
    char digest[LK_DIGEST_TEXT_SIZE];
    snprintf(burst->id, LONGEST_STEM + 1, "%.*s", (int)length, name);
    for (char *at = burst->id; *at; at++)
        if (!lk_is_id_character(*at) || (*at == '.' && at == burst->id))
            *at = '_';
    if (strncmp(burst->id, name, length) != 0)
        lk_append(burst->id, sizeof burst->id, "-%.8s",
                  lk_digest_text(lk_digest_of(name, length), digest));
    lk_append(burst->id, sizeof burst->id, "-%04" PRId64, burst->plane);
}

static void advance(const lk_inputs *self, lk_input_burst *burst)
{
    if (burst->count == 0)
        return;
    const int64_t frames = self->files[burst->file].frames;
    if (frames == 1) {
        burst->file += burst->count;
    } else if ((burst->plane += burst->count) == frames) {
        burst->file++;
        burst->plane = 0;
    }
}

bool lk_inputs_next(const lk_inputs *self, lk_input_burst *burst)
{
    advance(self, burst);
    if (burst->file == self->count)
        return false;
    const file *first = &self->files[burst->file], *end = self->files + self->count;
    burst->source = first->path;
    burst->format = first->format;
    burst->count = (int)LK_MIN(first->frames - burst->plane, self->frames_per_burst);

    for (const file *next = first + 1; first->frames == 1 && next < end; next++) {
        if (burst->count == self->frames_per_burst || next->frames != 1 ||
            !lk_shape_equal(next->format.shape, first->format.shape))
            break;
        burst->format.type = lk_pixel_type_holding(burst->format.type, next->format.type);
        burst->count++;
    }
    name_burst(burst, first->path);
    return true;
}

bool lk_inputs_read(lk_inputs *self, const lk_input_burst *burst, int index, void *pixels,
                    lk_frame *frame)
{
    const bool one_each = self->files[burst->file].frames == 1;
    const file *source = &self->files[burst->file + (one_each ? index : 0)];
    const int64_t plane = one_each ? 0 : burst->plane + index;
    *frame = (lk_frame){.format = burst->format,
                        .index = index,
                        .count = burst->count,
                        .arrival_s = time(NULL),
                        .source = source->path};
    memcpy(frame->burst, burst->id, sizeof frame->burst);

    lk_error error;
    if (open_reader(self, source, &error) &&
        ((lk_format_equal(lk_fits_format(self->reader), source->format) &&
          lk_fits_frame_count(self->reader) > plane) ||
         lk_fail(&error, "it changed while it was being read")) &&
        lk_fits_read(self->reader, plane, pixels, frame, &error))
        return true;
    lk_error_prefix(&error, "frame %" PRId64, plane);
    return complain(self, source->path, error.text);
}
