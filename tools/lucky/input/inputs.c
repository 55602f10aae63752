#include "tools/lucky/input/inputs.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "daemon/formats/frame_cards.h"
#include "daemon/util/digest.h"
#include "daemon/util/files.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/lucky/display.h"
#include "tools/lucky/input/cache.h"
#include "tools/lucky/input/header_cache.h"
#include "tools/lucky/input/listing.h"

typedef struct file {
    const char *path;
    lk_file_info file_info;
    double burst; /* see `lk_sequence_key` */
    const lk_setup *setup;
    size_t sequence; /* equal for the files of one sequence */
    lk_digest stamp;
    bool is_stamped;
} file;

/* The position and length of a burst that an earlier run stored. */
typedef struct stored_burst {
    size_t file;
    int64_t plane;
    int count;
} stored_burst;

struct lk_inputs {
    lk_listing listing;
    file *files;      /* the readable ones */
    lk_setup *setups; /* of the first frame of each, in the order of the listing */
    size_t count;
    stored_burst *stored_bursts; /* in order */
    size_t stored_count;
    int frames_per_burst;
    lk_read_options read_options;
    lk_card_names group_by;
    bool failed;

    lk_archive_input archive;
    lk_stored_frames stored_frames;
    const lk_stored_burst *opened; /* what `stored_frames` was last opened for */

    lk_reader *reader;
    const char *reading;    /* the path that `reader` has open */
    lk_digest latest_cards; /* of the plane that was read last from a file of several */
    lk_setup latest_setup;  /* the setup that those cards give */
};

bool lk_inputs_report_error(lk_inputs *self, const char *path, const char *reason)
{
    lk_log(LK_ERROR, "%s: %s", path, reason);
    self->failed = true;
    return false;
}

/* The reader of the latest file stays open, since a gzipped one is inflated whole each time. */
static bool open_reader(lk_inputs *self, const file *wanted, lk_error *error)
{
    if (!self->reader || self->reading != wanted->path) {
        lk_reader_close(self->reader);
        self->reader = lk_reader_open(wanted->path, LK_ROLE_FRAMES, self->read_options, error);
        self->reading = wanted->path;
    }
    return self->reader != NULL;
}

/* Finds what a file holds. One with an error or a warning is not cached, so each run says so. */
static bool read_header(lk_inputs *self, file *next, lk_sequence_key *origin,
                        lk_header_cache *header_cache)
{
    next->is_stamped = header_cache->folder && lk_stamp_file(next->path, &next->stamp);
    if (next->is_stamped &&
        lk_header_cache_find(header_cache, next->stamp, &next->file_info, origin))
        return true;
    lk_error error;
    if (!open_reader(self, next, &error) ||
        !lk_reader_sequence_key(self->reader, &self->group_by, origin, &error))
        return lk_inputs_report_error(self, next->path, error.text);
    next->file_info = lk_reader_file_info(self->reader);
    if (lk_reader_damage(self->reader))
        lk_inputs_report_error(self, next->path, lk_reader_damage(self->reader));
    else if (lk_reader_warning(self->reader))
        lk_log(LK_WARNING, "%s: %s", next->path, lk_reader_warning(self->reader));
    else if (next->is_stamped)
        lk_header_cache_add(header_cache, next->stamp, next->file_info, origin);
    return true;
}

static bool share_folder(const char *a, const char *b)
{
    const size_t length = basename(a) - a;
    if (length == (size_t)(basename(b) - b) && strncmp(a, b, length) == 0)
        return true;
    lk_path real_a, real_b;
    return realpath(lk_path_parent(a).text, real_a.text) &&
           realpath(lk_path_parent(b).text, real_b.text) && strcmp(real_a.text, real_b.text) == 0;
}

/* A Bayer frame cannot be ranked among plain frames, nor a frame among its mirror images. */
static bool can_share_sequence(const file *before, const file *next, lk_row_order row_order)
{
    const lk_file_info *a = &before->file_info, *b = &next->file_info;
    return a->frames == 1 && b->frames == 1 && lk_shape_equal(a->format.shape, b->format.shape) &&
           a->pixel_layout.bayer == b->pixel_layout.bayer &&
           !lk_row_orders_clash(b->pixel_layout.row_order, row_order) &&
           before->burst == next->burst && share_folder(before->path, next->path);
}

/* Fewer frames than this cannot be compared well, so shorter runs are gathered where they recur. */
enum { MIN_RUN = 3 };

/* Describes the files of one setup. A run is a series of consecutive files with that setup. */
typedef struct group_runs {
    int files, runs;
    int next; /* the nearest later file with this setup; 0 for none */
} group_runs;

static void mark_starts(const int *groups, int count, group_runs *runs, int *links, bool *starts)
{
    for (int i = 0; i < count; i++) {
        runs[groups[i]].files++;
        runs[groups[i]].runs += i == 0 || groups[i] != groups[i - 1];
    }
    /* A file whose setup comes in short runs links to the next one. No sequence ends between. */
    for (int i = count - 1; i >= 0; i--) {
        group_runs *own = &runs[groups[i]];
        if (own->files < MIN_RUN * own->runs && own->next - i <= LK_MAX_CYCLE_FRAMES)
            links[i] = own->next;
        own->next = i;
    }
    for (int i = 1, linked_until = 0; i < count; i++) {
        linked_until = LK_MAX(linked_until, links[i - 1]);
        const group_runs *own = &runs[groups[i]], *before = &runs[groups[i - 1]];
        /* A sweep, such as a scan of wavelengths, has one file at each step. */
        const bool is_sweep = own->files == own->runs && before->files == before->runs;
        starts[i] = own != before && linked_until < i && !is_sweep;
    }
}

/*
 * Sets `starts` for each of `count` otherwise alike files at which a change of setup begins a new
 * sequence. Setups that take turns stay in one sequence. Returns false if out of memory.
 */
static bool split_by_setup(const lk_setup *setups, int count, const lk_card_names *names,
                           bool *starts)
{
    starts[0] = true;
    int *groups = calloc(count, sizeof *groups), *links = calloc(count, sizeof *links);
    const int group_count = groups && links ? lk_setups_group(setups, count, names, groups) : 0;
    group_runs *runs = group_count ? calloc(group_count, sizeof *runs) : NULL;
    const bool ok = runs != NULL;
    if (ok)
        mark_starts(groups, count, runs, links, starts);
    free(runs);
    free(links);
    free(groups);
    return ok;
}

/* Returns false if out of memory. */
static bool find_sequences(lk_inputs *self)
{
    bool *starts = calloc(self->count + 1, sizeof *starts), ok = starts != NULL;
    for (size_t first = 0, end = 0; ok && first < self->count; first = end) {
        lk_row_order row_order = LK_ROWS_UNSTATED;
        do {
            if (row_order == LK_ROWS_UNSTATED)
                row_order = self->files[end].file_info.pixel_layout.row_order;
            end++;
        } while (end < self->count &&
                 can_share_sequence(&self->files[end - 1], &self->files[end], row_order));
        ok = split_by_setup(self->setups + first, (int)(end - first), &self->group_by,
                            starts + first);
    }
    for (size_t i = 1; ok && i < self->count; i++)
        self->files[i].sequence = self->files[i - 1].sequence + starts[i];
    free(starts);
    return ok;
}

static void read_headers(lk_inputs *self, const char *cache_folder)
{
    const lk_listing *listing = &self->listing;
    if (listing->count == 0)
        return;
    lk_header_cache header_cache =
        lk_header_cache_open(cache_folder, listing->paths[0], listing->count, &self->group_by);
    for (size_t i = 0; i < listing->count; i++) {
        lk_show_progress("headers read", (int64_t)i, (int64_t)listing->count);
        file *next = &self->files[self->count];
        lk_sequence_key origin;
        next->path = listing->paths[i];
        if (!read_header(self, next, &origin, &header_cache))
            continue;
        next->burst = origin.burst;
        next->setup = &self->setups[self->count];
        self->setups[self->count++] = origin.setup;
    }
    lk_header_cache_close(&header_cache);
}

/* Returns false if out of memory. */
static bool list_paths(lk_inputs *self, char *const *paths, int count, lk_input_options options)
{
    char **files = calloc(2 * (size_t)count + 1, sizeof *files);
    if (!files)
        return false;
    char **archives = files + count;
    int file_count = 0, archive_count = 0;
    for (int i = 0; i < count; i++) {
        if (lk_is_archive_operand(paths[i], options.args))
            archives[archive_count++] = paths[i];
        else
            files[file_count++] = paths[i];
    }
    self->listing = lk_listing_make(files, file_count);
    if (archive_count > 0)
        lk_archive_input_open(&self->archive, archives, archive_count, options.args,
                              options.settings);
    self->failed = self->listing.failed || self->archive.failed;
    free(files);
    return true;
}

lk_inputs *lk_inputs_open(char *const *paths, int count, lk_input_options options)
{
    lk_inputs *self = calloc(1, sizeof *self);
    if (!self || !list_paths(self, paths, count, options)) {
        free(self);
        return NULL;
    }
    const lk_listing listing = self->listing;
    self->frames_per_burst = options.frames ? options.frames : INT32_MAX;
    self->read_options = options.reading;
    self->group_by = options.group_by;
    self->files = calloc(listing.count + 1, sizeof *self->files);
    self->setups = calloc(listing.count + 1, sizeof *self->setups);
    if (self->files && self->setups) {
        read_headers(self, options.cache_folder);
        if (find_sequences(self))
            return self;
    }
    lk_inputs_close(self);
    return NULL;
}

bool lk_inputs_close(lk_inputs *self)
{
    if (!self)
        return false;
    const bool ok = !self->failed;
    lk_hide_progress();
    lk_reader_close(self->reader);
    lk_stored_frames_close(&self->stored_frames);
    lk_archive_input_close(&self->archive);
    lk_listing_free(&self->listing);
    free(self->files);
    free(self->setups);
    free(self->stored_bursts);
    free(self);
    return ok;
}

int64_t lk_inputs_frame_count(const lk_inputs *self)
{
    int64_t frames = 0;
    for (size_t i = 0; i < self->count; i++)
        frames += self->files[i].file_info.frames;
    for (size_t i = 0; i < self->archive.count; i++)
        frames += self->archive.at[i].stored->counts.expected;
    return frames;
}

/* A name that had to be changed to make an id gets a digest, to keep it apart from others. */
static void name_burst(lk_input_burst *burst, const char *path)
{
    enum { MAX_STEM = 44 }; /* leaves space in an id for the digest and the plane */
    const char *name = basename(path);
    const size_t length = lk_stem_length(name);
    char digest[LK_DIGEST_TEXT_SIZE];
    snprintf(burst->id, MAX_STEM + 1, "%.*s", (int)length, name);
    for (char *at = burst->id; *at; at++)
        if (!lk_is_id_character(*at) || (*at == '.' && at == burst->id))
            *at = '_';
    if (strncmp(burst->id, name, length) != 0)
        lk_append(burst->id, sizeof burst->id, "-%.8s",
                  lk_digest_text(lk_digest_of(name, length), digest));
    lk_append(burst->id, sizeof burst->id, "-%04" PRId64, burst->plane);
}

static lk_digest stamp_of(const lk_inputs *self, const lk_input_burst *burst, int count)
{
    const int64_t place[] = {burst->plane, count, self->read_options.ser_order};
    const file *first = &self->files[burst->file];
    lk_digest stamp = lk_digest_of(place, sizeof place);
    for (int i = 0; i < (first->file_info.frames == 1 ? count : 1); i++) {
        const lk_digest pair[] = {stamp, first[i].stamp};
        stamp = lk_digest_of(pair, sizeof pair);
    }
    return stamp;
}

/* Completes a burst whose `file`, `plane` and `count` are set. */
static void fill_burst(const lk_inputs *self, lk_input_burst *burst)
{
    const file *first = &self->files[burst->file];
    burst->source = first->path;
    burst->format = first->file_info.format;
    burst->pixel_layout = first->file_info.pixel_layout;
    burst->is_stamped = first->is_stamped;
    for (const file *next = first + 1; first->file_info.frames == 1 && next < first + burst->count;
         next++) {
        burst->format.type = lk_pixel_type_holding(burst->format.type, next->file_info.format.type);
        if (burst->pixel_layout.row_order == LK_ROWS_UNSTATED)
            burst->pixel_layout.row_order = next->file_info.pixel_layout.row_order;
        burst->is_stamped &= next->is_stamped;
    }
    name_burst(burst, first->path);
    burst->stamp = stamp_of(self, burst, burst->count);
    burst->start_stamp = stamp_of(self, burst, 1);
}

static void advance(const lk_inputs *self, lk_input_burst *burst)
{
    if (burst->count == 0)
        return;
    const int64_t frames = self->files[burst->file].file_info.frames;
    if (frames == 1) {
        burst->file += burst->count;
    } else if ((burst->plane += burst->count) == frames) {
        burst->file++;
        burst->plane = 0;
    }
}

/* Compares a file's name with a stored frame's `source`. A missing frame's NULL matches any. */
static int compare_to_source(const file *candidate, const char *source)
{
    json_t *path = lk_json_text(candidate->path);
    const int order = source && path
                          ? lk_natural_compare(basename(json_string_value(path)), basename(source))
                          : 0;
    json_decref(path);
    return order;
}

/* Moves the files of a stored burst together, before any between them. Returns their count. */
static int gather_stored_files(lk_inputs *self, file *first, const lk_manifest *manifest)
{
    int count = 1;
    file *next = first + 1;
    for (int entry = 1; entry < manifest->frame_count && next < self->files + self->count &&
                        share_folder(first->path, next->path);) {
        const int order = compare_to_source(next, manifest->frames[entry].source);
        if (order == 0 &&
            can_share_sequence(first, next, first->file_info.pixel_layout.row_order)) {
            const file member = *next;
            memmove(first + count + 1, first + count, (next - first - count) * sizeof member);
            first[count++] = member;
        }
        next += order <= 0;
        entry += order >= 0;
    }
    return count;
}

bool lk_inputs_keep_stored_bursts(lk_inputs *self, lk_stored_burst_finder *find, void *context)
{
    for (lk_input_burst at = {0}; at.file < self->count; advance(self, &at)) {
        at.count = 1;
        fill_burst(self, &at);
        lk_manifest *manifest = find(self, &at, context);
        if (!manifest)
            continue;
        file *first = &self->files[at.file];
        at.count = first->file_info.frames == 1
                       ? gather_stored_files(self, first, manifest)
                       : (int)LK_MIN(manifest->frame_count, first->file_info.frames - at.plane);
        lk_manifest_unref(manifest);
        stored_burst *stored_bursts =
            reallocarray(self->stored_bursts, self->stored_count + 1, sizeof *stored_bursts);
        if (!stored_bursts)
            return false;
        self->stored_bursts = stored_bursts;
        stored_bursts[self->stored_count++] = (stored_burst){at.file, at.plane, at.count};
    }
    return true;
}

/* A new burst ends with its sequence, after `frames_per_burst`, or before `next_stored`. */
static int count_new(const lk_inputs *self, const lk_input_burst *burst, stored_burst next_stored)
{
    const file *first = &self->files[burst->file];
    if (first->file_info.frames > 1) {
        const int64_t end =
            next_stored.file == burst->file ? next_stored.plane : first->file_info.frames;
        return (int)LK_MIN(end - burst->plane, self->frames_per_burst);
    }
    int count = 1;
    while (count < self->frames_per_burst && burst->file + count < next_stored.file &&
           first[count].sequence == first->sequence)
        count++;
    return count;
}

lk_input_burst lk_input_burst_of(const lk_archive_burst *archived)
{
    const lk_stored_burst *stored = archived->stored;
    lk_input_burst burst = {.source = stored->manifest_path,
                            .format = stored->format,
                            .pixel_layout.bayer = stored->bayer,
                            .count = stored->counts.expected,
                            .archived = archived};
    lk_append(burst.id, sizeof burst.id, "%.*s", (int)strcspn(stored->address.name, "~"),
              stored->address.name);
    return burst;
}

static bool next_archived(const lk_inputs *self, lk_input_burst *burst)
{
    const size_t number = burst->archived ? (size_t)(burst->archived - self->archive.at) + 1 : 0;
    if (number < self->archive.count)
        *burst = lk_input_burst_of(&self->archive.at[number]);
    return number < self->archive.count;
}

bool lk_inputs_next(const lk_inputs *self, lk_input_burst *burst)
{
    if (!burst->archived)
        advance(self, burst);
    if (burst->archived || burst->file == self->count)
        return next_archived(self, burst);
    const stored_burst next_stored = burst->stored_bursts_passed < self->stored_count
                                         ? self->stored_bursts[burst->stored_bursts_passed]
                                         : (stored_burst){.file = self->count};
    const bool is_stored = next_stored.file == burst->file && next_stored.plane == burst->plane;
    burst->stored_bursts_passed += is_stored;
    burst->count = is_stored ? next_stored.count : count_new(self, burst, next_stored);
    fill_burst(self, burst);
    return true;
}

/* Planes may each have their own cards, but mostly share them. */
static const lk_setup *setup_of_plane(lk_inputs *self, const char *text)
{
    const lk_digest digest = lk_digest_of(text, strlen(text));
    if (!lk_digest_equal(digest, self->latest_cards)) {
        json_t *cards = json_loads(text, 0, NULL);
        self->latest_setup = lk_setup_of_header(cards, &self->group_by);
        self->latest_cards = digest;
        json_decref(cards);
    }
    return &self->latest_setup;
}

const lk_manifest *lk_inputs_manifest(lk_inputs *self, const lk_input_burst *burst)
{
    lk_error error;
    const lk_stored_burst *stored = burst->archived->stored;
    if (self->opened != stored && !lk_stored_frames_open(&self->stored_frames, stored, &error)) {
        lk_log(LK_ERROR, "%s", error.text);
        self->failed = true;
    }
    self->opened = stored;
    return self->stored_frames.manifest;
}

void lk_inputs_warn_of_absent_frames(lk_inputs *self, const lk_input_burst *burst)
{
    static const struct {
        const char *deleted, *text;
    } causes[] = {{NULL, "never arrived"},
                  {LK_DISCARDED, "discarded as bad, and never stored"},
                  {"age", "deleted for age"},
                  {"space", "deleted for space"}};
    const lk_manifest *manifest = lk_inputs_manifest(self, burst);
    char text[256] = "";
    int absent = 0;
    for (int cause = 0; manifest && cause < LK_LENGTH(causes); cause++) {
        int count = 0;
        for (int i = 0; i < manifest->frame_count; i++)
            count += !manifest->frames[i].path &&
                     lk_text_equal(manifest->frames[i].deleted, causes[cause].deleted);
        if (count > 0)
            lk_append(text, sizeof text, "%s%d %s", absent ? "; " : "", count, causes[cause].text);
        absent += count;
    }
    if (absent > 0)
        lk_log(LK_WARNING, "burst %s: the archive has only %d of its %d frames (%s)",
               lk_stored_burst_label(burst->archived->stored).text, burst->count - absent,
               burst->count, text);
}

static bool read_archived(lk_inputs *self, const lk_input_burst *burst, int index, void *pixels,
                          lk_frame *frame)
{
    lk_error error;
    const lk_manifest *manifest = lk_inputs_manifest(self, burst);
    if (!manifest || !manifest->frames[index].path)
        return false;
    if (lk_stored_frames_read(&self->stored_frames, index, pixels, frame, &error))
        return true;
    lk_log(LK_ERROR, "%s", error.text);
    self->failed = true;
    return false;
}

bool lk_inputs_read(lk_inputs *self, const lk_input_burst *burst, int index, void *pixels,
                    lk_frame *frame)
{
    if (burst->archived)
        return read_archived(self, burst, index, pixels, frame);
    const bool one_each = self->files[burst->file].file_info.frames == 1;
    const file *source = &self->files[burst->file + (one_each ? index : 0)];
    const int64_t plane = one_each ? 0 : burst->plane + index;
    *frame = (lk_frame){.format = burst->format,
                        .pixel_layout = burst->pixel_layout,
                        .index = index,
                        .count = burst->count,
                        .arrival_s = time(NULL),
                        .source = source->path};
    memcpy(frame->burst, burst->id, sizeof frame->burst);

    lk_error error;
    if (open_reader(self, source, &error) &&
        ((lk_format_equal(lk_reader_file_info(self->reader).format, source->file_info.format) &&
          lk_reader_file_info(self->reader).frames > plane) ||
         lk_fail(&error, "it changed while it was being read")) &&
        lk_reader_read(self->reader, plane, pixels, frame, &error)) {
        frame->setup =
            lk_setup_reader_of(one_each ? source->setup : setup_of_plane(self, frame->cards));
        return true;
    }
    lk_error_prefix(&error, "frame %" PRId64, plane);
    return lk_inputs_report_error(self, source->path, error.text);
}
