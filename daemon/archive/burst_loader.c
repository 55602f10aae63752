#include "daemon/archive/burst_loader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/archive/frame_header.h"
#include "daemon/archive/relocate.h"
#include "daemon/archive/stored_file.h"
#include "daemon/formats/fits/solarnet.h"

/* The arguments of `read_pixels`. */
typedef struct read_task {
    lk_fits_reader *reader;
    const lk_manifest_frame *frame;
    const lk_burst *burst;
} read_task;

static bool read_pixels(void *context, lk_error *error)
{
    const read_task *self = context;
    return lk_stored_file_read(self->reader, self->frame,
                               lk_burst_pixels(self->burst, self->frame->index),
                               &(lk_frame){.format = self->burst->format}, error);
}

bool lk_burst_has_stored_frame(const lk_burst *burst, const lk_manifest *manifest, int index)
{
    return burst && lk_format_equal(burst->format, manifest->format) && index < burst->count &&
           burst->slots[index].verdict != LK_MISSING &&
           lk_digest_equal(burst->slots[index].digest, manifest->frames[index].digest);
}

json_t *lk_cached_frame_cards(const lk_burst *cached, const lk_manifest *manifest, int index)
{
    json_t *warnings = json_array(); /* The manifest has them already. */
    json_t *cards = lk_frame_header_new(cached, &manifest->frames[index], false, warnings);
    json_decref(warnings);
    return cards;
}

/* Takes `cards` over, and accepts NULL as a sign that memory ran out. */
static bool keep_cards(lk_slot *slot, json_t *cards, lk_error *error)
{
    slot->cards = cards ? json_dumps(cards, JSON_COMPACT) : NULL;
    json_decref(cards);
    return slot->cards || lk_fail_memory(error);
}

/*
 * Returns false if the cache lacks the frame. Unless `cards` is NULL, it gets the frame's new
 * cards, or NULL if memory is short.
 */
static bool copy_cached(const lk_burst_loader *self, int index, json_t **cards)
{
    lk_burst *cached = lk_burst_cache_get(self->cache, self->manifest->name);
    const bool found = lk_burst_has_stored_frame(cached, self->manifest, index);
    if (found) {
        memcpy(lk_burst_pixels(self->burst, index), lk_burst_pixels(cached, index),
               lk_format_bytes(cached->format));
        self->burst->pixel_layout.row_order = cached->pixel_layout.row_order;
    }
    if (found && cards)
        *cards = lk_cached_frame_cards(cached, self->manifest, index);
    lk_burst_unref(cached);
    return found;
}

static bool read_cards(lk_fits_reader *reader, const lk_manifest_frame *frame, lk_slot *slot,
                       lk_error *error)
{
    json_t *cards = lk_fits_cards(reader, LK_MAX(frame->plane, 0), error);
    if (!cards)
        return false;
    lk_solarnet_complete(cards, ""); /* The first release gave DATE-BEG only to frames in UTC. */
    return keep_cards(slot, cards, error);
}

/* Opening a file and reading its cards take cfitsio's lock, so only the pixels go to the worker. */
static bool read_frame(const lk_burst_loader *self, const lk_manifest_frame *frame,
                       const char *path, lk_error *error)
{
    lk_burst *burst = self->burst;
    read_task task = {lk_fits_open(path, error), frame, burst};
    const bool ok = task.reader &&
                    lk_stored_file_check(task.reader, burst->format, frame->plane, error) &&
                    read_cards(task.reader, frame, &burst->slots[frame->index], error) &&
                    (!self->has_pixels || copy_cached(self, frame->index, NULL) ||
                     lk_worker_run(self->worker, read_pixels, &task, (lk_deadline){0}, error));
    if (ok)
        burst->pixel_layout.row_order = lk_fits_images(task.reader)->pixel_layout.row_order;
    lk_fits_close(task.reader);
    return ok;
}

/*
 * Says whether a file that cfitsio could not read is gone or damaged. cfitsio does not distinguish
 * that from a failing disk or a lack of permission, so this reads the file through.
 */
static bool is_corrupt(const char *path, lk_error *error)
{
    char block[1 << 16];
    const int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t got = -1;
    while (fd >= 0 && (got = read(fd, block, sizeof block)) > 0)
        continue;
    const bool corrupt = got == 0 || errno == ENOENT || errno == ENOTDIR || errno == EISDIR ||
                         lk_fail_errno(error, "cannot read it");
    if (fd >= 0)
        close(fd);
    return corrupt;
}

static void drop_texts(lk_slot *slot)
{
    free(slot->cards);
    free(slot->source);
    slot->cards = slot->source = NULL;
}

static bool load_from_file(const lk_burst_loader *self, const lk_manifest_frame *frame,
                           lk_slot *slot, lk_error *error)
{
    const lk_open_folders *folders = &self->layout->opened;
    const lk_path path = lk_locate(self->layout, frame->path);
    const lk_path opened_path = lk_path_via_proc(folders, path.text);
    if (!(slot->source = strdup(path.text)))
        return lk_fail_memory(error);
    if (read_frame(self, frame, opened_path.text, error))
        return true;
    const bool corrupt = is_corrupt(opened_path.text, error);
    lk_error_prefix(error, "%s", path.text);
    /* A frame does not count as gone if its whole disk or folder is. */
    if (lk_open_folders_check(folders, error) && corrupt)
        slot->verdict = LK_MISSING;
    return false;
}

static bool load_without_file(const lk_burst_loader *self, const lk_manifest_frame *frame,
                              lk_slot *slot, lk_error *error)
{
    json_t *cards;
    if (copy_cached(self, frame->index, &cards))
        return keep_cards(slot, cards, error);
    slot->verdict = LK_MISSING;
    return lk_fail(error, "it has no file, and is no longer in memory");
}

static bool load(lk_burst_loader *self, int index, bool with_pixels, lk_error *error)
{
    if (self->loaded == index && (self->has_pixels || !with_pixels))
        return true;
    self->has_pixels = with_pixels;
    if (self->loaded >= 0)
        drop_texts(&self->burst->slots[self->loaded]);

    const lk_manifest_frame *frame = &self->manifest->frames[index];
    lk_slot *slot = &self->burst->slots[index];
    slot->verdict = frame->verdict;
    const bool ok = (frame->path ? load_from_file : load_without_file)(self, frame, slot, error);
    if (!ok)
        drop_texts(slot);
    self->loaded = ok ? index : -1;
    return ok;
}

static bool load_with_pixels(void *self, int index, lk_error *error)
{
    return load(self, index, true, error);
}

bool lk_burst_loader_open(lk_burst_loader *self, const lk_channel_params *params, lk_error *error)
{
    const lk_manifest *manifest = self->manifest;
    lk_frame like = {.format = manifest->format, .pixel_layout.bayer = manifest->bayer};
    snprintf(like.burst, sizeof like.burst, "%s", manifest->id);
    void *buffer = malloc(lk_burst_bytes(&like, 1));
    self->loaded = -1;
    self->burst = buffer ? lk_burst_new(&like, manifest->frame_count, params, buffer) : NULL;
    if (!self->burst) {
        free(buffer);
        return lk_fail_memory(error);
    }
    self->burst->capacity = 1;
    self->burst->loader = (lk_frame_loader){load_with_pixels, .context = self};
    for (int i = 0; i < manifest->frame_count; i++)
        self->burst->slots[i].verdict = manifest->frames[i].verdict;
    return true;
}

void lk_burst_loader_close(lk_burst_loader *self)
{
    if (self->burst)
        free(self->burst->pixels);
    lk_burst_unref(self->burst);
    self->burst = NULL;
}

static lk_load_result load_stored(const lk_burst *burst, int index, bool with_pixels,
                                  lk_error *error)
{
    if (load(burst->loader.context, index, with_pixels, error))
        return LK_LOADED;
    return burst->slots[index].verdict == LK_MISSING ? LK_LOAD_CORRUPT : LK_LOAD_FAILED;
}

lk_load_result lk_burst_load_stored(const lk_burst *burst, int index, lk_error *error)
{
    return load_stored(burst, index, true, error);
}

lk_load_result lk_burst_load_stored_cards(const lk_burst *burst, int index, lk_error *error)
{
    return load_stored(burst, index, false, error);
}
