#include "daemon/archive/frame_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/archive/cube.h"
#include "daemon/archive/frame_header.h"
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

typedef struct open_file {
    int fd;
    _Atomic int64_t *progress;
    lk_fits_image image;
    bool is_unfinished;   /* It holds one frame, and its `image` has begun but not ended. */
    int index;            /* of that frame */
    const void *pixels;   /* of that frame */
    lk_coded_tiles tiles; /* to append next, if it is compressed */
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

/* Lets the disk write this file while others are encoded, so that fsync has little to wait for. */
static void start_writeback(const open_file *file)
{
    sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    ++*file->progress;
}

/* Any thread may run this: it touches only its own file, and pixels that nobody changes. */
static void write_pixels(void *files, int index, void *scratch)
{
    open_file *file = (open_file *)files + index;
    (void)scratch;
    if (!file->is_unfinished)
        return;
    lk_fits_image *image = &file->image;
    file->ok = file->ok &&
               (image->is_compressed ? lk_fits_image_add_tiles(image, file->tiles, &file->error)
                                     : lk_fits_image_add_plane(image, file->pixels, &file->error));
    if (file->ok && image->tiles_done < image->tile_count)
        return;
    file->ok = lk_fits_image_end(image, file->ok, &file->error);
    file->is_unfinished = false;
    start_writeback(file);
}

static bool begin_frame(const lk_frame_files *self, const lk_manifest_frame *frame, open_file *file)
{
    const lk_burst *burst = self->burst;
    json_t *cards =
        lk_frame_header_new(burst, frame, self->compressor != NULL, self->manifest->warnings);
    lk_cards_add_selection(cards, self->manifest, frame);
    const bool ok = (cards || lk_fail_memory(&file->error)) &&
                    lk_fits_image_begin(&file->image, file->fd, burst->format, 0, cards,
                                        self->compressor != NULL, &file->error);
    json_decref(cards);
    file->is_unfinished = ok;
    file->index = frame->index;
    file->pixels = lk_burst_pixels(burst, frame->index);
    return ok;
}

/* Headers are made here, in order, since they share the manifest's warnings. */
static void begin_file(const lk_frame_files *self, const lk_frame_file *planned, open_file *file)
{
    file->ok = planned->is_cube ? lk_cube_write(self->burst, self->manifest, file->fd,
                                                self->compressor, self->progress, &file->error)
                                : begin_frame(self, planned->frame, file);
    if (planned->is_cube)
        start_writeback(file);
}

static bool create_next(lk_frame_files *self, open_file *file, lk_error *error)
{
    const lk_path part = part_path_of(self, self->created);
    const lk_path folder = lk_path_parent(part.text);
    if (!lk_make_folder_in(self->opened, folder.text, error) ||
        !lk_open_folders_add(self->opened, folder.text, error))
        return false;
    *file = (open_file){lk_open_in(self->opened, part.text, O_WRONLY | O_CREAT | O_EXCL),
                        .progress = self->progress};
    if (file->fd < 0)
        return lk_fail_errno(error, "cannot create %s", part.text);
    ++*self->progress;
    begin_file(self, &self->files[self->created++], file);
    return true;
}

/* Gives each unfinished file its next `band` tiles, from number `first` on. */
static void compress_band(const lk_frame_files *self, open_file *round, int count, int first,
                          int band)
{
    bool is_needed = false;
    for (int i = 0; i < count; i++) {
        is_needed |= round[i].is_unfinished;
        for (int tile = 0; round[i].is_unfinished && tile < band; tile++)
            lk_compressor_add(self->compressor, round[i].index, first + tile);
    }
    lk_coded_tiles tiles;
    lk_error error;
    const bool ok = !is_needed || lk_compressor_run(self->compressor, &tiles, &error);
    for (int i = 0, given = 0; i < count; i++) {
        if (round[i].is_unfinished && ok)
            round[i].tiles = (lk_coded_tiles){tiles.slots + given++ * band * tiles.slot_bytes,
                                              tiles.slot_bytes, band};
        else if (round[i].is_unfinished)
            round[i].ok = lk_fail(&round[i].error, "%s", error.text);
    }
    ++*self->progress;
}

static void write_each(const lk_frame_files *self, open_file *round, int count)
{
    if (self->writers)
        lk_thread_pool_parallel_for(self->writers, write_pixels, round, count);
    else
        for (int i = 0; i < count; i++)
            write_pixels(round, i, NULL);
}

/* A batch has the same rows of every file, so that all the `writers` have work. */
static void compress_and_write_each(const lk_frame_files *self, open_file *round, int count)
{
    const int tiles = self->compressor->tiles_per_frame, band = self->compressor->capacity / count;
    for (int first = 0; first < tiles; first += band) {
        compress_band(self, round, count, first, LK_MIN(band, tiles - first));
        write_each(self, round, count);
    }
}

/* Writes the next `wanted` files. Each file that it created stays open, even after a failure. */
static bool write_round(lk_frame_files *self, open_file *round, int wanted, lk_error *error)
{
    const int first = self->created;
    bool ok = true;
    for (int i = 0; ok && i < wanted; i++)
        ok = create_next(self, &round[i], error);
    const int count = self->created - first;
    if (count > 0)
        (self->compressor ? compress_and_write_each : write_each)(self, round, count);
    for (int i = 0; ok && i < count; i++)
        ok = round[i].ok ||
             lk_fail(error, "cannot write %s: %s", path_of(self, first + i), round[i].error.text);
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
    for (int i = 0; i < self->created - first; i++) {
        ok = ok && (fsync(batch[i].fd) == 0 ||
                    lk_fail_errno(error, "cannot sync %s", path_of(self, first + i)));
        close(batch[i].fd);
        ++*self->progress;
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
