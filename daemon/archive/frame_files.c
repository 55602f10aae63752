#include "daemon/archive/frame_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/archive/cube.h"
#include "daemon/archive/frame_header.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/image_writer.h"
#include "daemon/util/files.h"

enum {
    /* How many files are open at once, waiting to be synced together. */
    FILES_PER_SYNC = 100,
    /*
     * A round is the files that are compressed, and given to the `writers`, at once. It is short,
     * as the disk idles until they start: this many files, or more if they are within these bytes.
     */
    MIN_ROUND_FILES = 6,
    ROUND_BYTES = 4 << 20,
};

/* The `writers` take one of these each. They change nothing else, apart from `progress`. */
typedef struct open_file {
    const lk_frame_files *owner;
    const lk_manifest_frame *frame;
    int fd;
    enum { NOT_BEGUN, BEGUN, ENDED } state; /* of `image` */
    lk_fits_image image;
    lk_coded_tiles tiles; /* to append next, if it is compressed */
    json_t *warnings;     /* about its cards, until they are added to the manifest's */
    bool ok;
    lk_error error;
} open_file;

static const char *path_of(const lk_frame_files *self, int i)
{
    return self->files[i].frame->path;
}

static lk_path part_path_of(const lk_frame_files *self, int i)
{
    return lk_path_of("%s" LK_PART, path_of(self, i));
}

static void for_each_file(const lk_frame_files *self, lk_loop_body *body, open_file *files,
                          int count)
{
    if (self->writers)
        lk_thread_pool_parallel_for(self->writers, body, files, count);
    else
        for (int i = 0; i < count; i++)
            body(files, i, NULL);
}

/* Lets the disk write this file while others are encoded, so that fsync has little to wait for. */
static void start_writeback(const open_file *file)
{
    sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    ++*file->owner->progress;
}

static bool begin_image(open_file *file)
{
    const lk_frame_files *self = file->owner;
    const bool is_compressed = self->compressor != NULL;
    file->warnings = json_array();
    json_t *cards = lk_frame_header_new(self->burst, file->frame, is_compressed, file->warnings);
    lk_cards_add_selection(cards, self->manifest, file->frame);
    const bool ok = (cards || lk_fail_memory(&file->error)) &&
                    lk_fits_image_begin(&file->image, file->fd, self->burst->format, 0, cards,
                                        is_compressed, &file->error);
    json_decref(cards);
    return ok;
}

static bool add_pixels(open_file *file)
{
    const void *pixels = lk_burst_pixels(file->owner->burst, file->frame->index);
    return file->image.is_compressed
               ? lk_fits_image_add_tiles(&file->image, file->tiles, &file->error)
               : lk_fits_image_add_plane(&file->image, pixels, &file->error);
}

/* Writes a whole frame, or its next `tiles`. A file that is not `ok` is only ended. */
static void write_frame(void *files, int index, void *scratch)
{
    open_file *file = (open_file *)files + index;
    (void)scratch;
    if (file->state == NOT_BEGUN) {
        file->ok = file->ok && begin_image(file);
        file->state = file->ok ? BEGUN : ENDED;
    }
    if (file->state == ENDED)
        return;
    file->ok = file->ok && add_pixels(file);
    if (file->ok && file->image.tiles_done < file->image.tile_count)
        return;
    file->ok = lk_fits_image_end(&file->image, file->ok, &file->error);
    file->state = ENDED;
    start_writeback(file);
}

/* Gives each unfinished file its next `band` tiles, from number `first` on. */
static void compress_band(const lk_frame_files *self, open_file *round, int count, int first,
                          int band)
{
    bool is_needed = false;
    for (int i = 0; i < count; i++) {
        is_needed |= round[i].state != ENDED;
        for (int tile = 0; round[i].state != ENDED && tile < band; tile++)
            lk_compressor_add(self->compressor, round[i].frame->index, first + tile);
    }
    if (!is_needed)
        return;
    lk_coded_tiles tiles;
    lk_error error;
    const bool ok = lk_compressor_run(self->compressor, &tiles, &error);
    for (int i = 0, given = 0; i < count; i++) {
        if (round[i].state != ENDED && ok)
            round[i].tiles = (lk_coded_tiles){tiles.slots + tiles.slot_bytes * band * given++,
                                              tiles.slot_bytes, band};
        else if (round[i].state != ENDED)
            round[i].ok = lk_fail(&round[i].error, "%s", error.text);
    }
    ++*self->progress;
}

/* A batch has the same rows of every file, so that all the `writers` have work. */
static void write_compressed(const lk_frame_files *self, open_file *round, int count)
{
    const int tiles = self->compressor->tiles_per_frame,
              band = self->compressor->capacity / LK_MAX(count, 1);
    for (int first = 0; first < tiles; first += band) {
        compress_band(self, round, count, first, LK_MIN(band, tiles - first));
        for_each_file(self, write_frame, round, count);
    }
}

/* A cube is written at once, and a single frame is left for `write_frame`. */
static bool create_next(lk_frame_files *self, open_file *file, lk_error *error)
{
    const lk_path part = part_path_of(self, self->created);
    const lk_path folder = lk_path_parent(part.text);
    if (!lk_make_folder_in(self->opened, folder.text, error) ||
        !lk_open_folders_add(self->opened, folder.text, error))
        return false;
    const lk_frame_file *planned = &self->files[self->created];
    *file =
        (open_file){self, planned->frame,
                    lk_open_in(self->opened, part.text, O_WRONLY | O_CREAT | O_EXCL), .ok = true};
    if (file->fd < 0)
        return lk_fail_errno(error, "cannot create %s", part.text);
    self->created++;
    ++*self->progress;
    if (planned->is_cube) {
        file->ok = lk_cube_write(self->burst, self->manifest, file->fd, self->compressor,
                                 self->writers, self->progress, &file->error);
        file->state = ENDED;
        start_writeback(file);
    }
    return true;
}

/* Writes the next `wanted` files. Each file that it created stays open, even after a failure. */
static bool write_round(lk_frame_files *self, open_file *round, int wanted, lk_error *error)
{
    const int first = self->created;
    bool ok = true;
    for (int i = 0; ok && i < wanted; i++)
        ok = create_next(self, &round[i], error);
    const int count = self->created - first;
    if (ok && self->compressor)
        write_compressed(self, round, count);
    else if (ok)
        for_each_file(self, write_frame, round, count);
    for (int i = 0; i < count; i++) {
        lk_warn_of_each(self->manifest->warnings, round[i].warnings);
        json_decref(round[i].warnings);
        ok = ok && (round[i].ok || lk_fail(error, "cannot write %s: %s", path_of(self, first + i),
                                           round[i].error.text));
    }
    return ok;
}

static int files_per_round(const lk_frame_files *self)
{
    if (!self->writers && !self->compressor)
        return 1;
    const int fitting = (int)(ROUND_BYTES / lk_format_bytes(self->burst->format));
    const int files = LK_MAX(fitting, MIN_ROUND_FILES);
    return self->compressor ? LK_MIN(files, self->compressor->capacity) : files;
}

/* A disk serves the syncs that wait together with one flush of its cache. */
static void sync_file(void *files, int index, void *scratch)
{
    open_file *file = (open_file *)files + index;
    (void)scratch;
    file->ok =
        fsync(file->fd) == 0 || lk_fail_errno(&file->error, "cannot sync %s", file->frame->path);
    ++*file->owner->progress;
}

static bool write_batch(lk_frame_files *self, lk_error *error)
{
    const int first = self->created, wanted = LK_MIN(FILES_PER_SYNC, self->count - first);
    open_file *batch = malloc(wanted * sizeof *batch);
    if (!batch)
        return lk_fail_memory(error);
    bool ok = true;
    const int step = files_per_round(self);
    for (int i = 0; ok && i < wanted; i += step)
        ok = write_round(self, &batch[i], LK_MIN(step, wanted - i), error);
    const int count = self->created - first;
    if (ok)
        for_each_file(self, sync_file, batch, count);
    for (int i = 0; i < count; i++) {
        ok = ok && (batch[i].ok || lk_fail(error, "%s", batch[i].error.text));
        close(batch[i].fd);
    }
    free(batch);
    return ok;
}

/* A burst's files lie in at most two folders. */
static bool sync_folders(const lk_frame_files *self, lk_error *error)
{
    const lk_path first = lk_path_parent(path_of(self, 0));
    for (int i = 1; i < self->count; i++) {
        const lk_path other = lk_path_parent(path_of(self, i));
        if (strcmp(other.text, first.text) != 0)
            return lk_sync_folder_in(self->opened, first.text, error) &&
                   lk_sync_folder_in(self->opened, other.text, error);
    }
    return lk_sync_folder_in(self->opened, first.text, error);
}

bool lk_frame_files_write(lk_frame_files *self, lk_error *error)
{
    while (self->created < self->count) {
        if (!write_batch(self, error))
            return false;
        for (; !self->keep_part_names && self->renamed < self->created; self->renamed++)
            if (!lk_rename_new_in(self->opened, part_path_of(self, self->renamed).text,
                                  path_of(self, self->renamed), error))
                return false;
    }
    return self->count == 0 || sync_folders(self, error);
}

bool lk_frame_files_remove(lk_frame_files *self)
{
    bool gone = true;
    for (int i = 0; i < self->created; i++)
        gone &= lk_unlink_in(self->opened, i < self->renamed ? path_of(self, i)
                                                             : part_path_of(self, i).text) == 0 ||
                errno == ENOENT;
    for (int i = 0; i < self->count; i++) /* This removes only folders that are now empty. */
        lk_rmdir_in(self->opened, lk_path_parent(path_of(self, i)).text);
    return gone;
}
