#include "daemon/archive/frame_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/archive/cube.h"
#include "daemon/archive/frame_header.h"
#include "daemon/formats/fits/image.h"
#include "daemon/util/files.h"
#include "daemon/util/text.h"

/* Files that are open at once, waiting to be synced together. */
enum { BATCH = 100 };

/* Files that the writers get at once: few, since the disk idles while the first are begun. */
enum { ROUND = 6 };

typedef struct open_file {
    int fd;
    _Atomic int64_t *steps;
    lk_fits_image image;
    const void *pixels; /* that it still needs, or NULL */
    bool ok;
    lk_error error;
} open_file;

static const char *path_of(const lk_frame_files *self, int i)
{
    return lk_json_string_at(self->at[i].entry, "path");
}

static lk_path part_of(const lk_frame_files *self, int i)
{
    return lk_path_of("%s" LK_PART, path_of(self, i));
}

/* The disk works on this file while others are encoded, and leaves fsync little to wait for. */
static void hand_to_disk(const open_file *file)
{
    sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    ++*file->steps;
}

/* On any thread: it touches nothing but its own file, and pixels that nobody changes. */
static void finish_file(void *files, int index, void *scratch)
{
    open_file *file = (open_file *)files + index;
    (void)scratch;
    if (!file->pixels)
        return;
    const bool added = lk_fits_image_add_plane(&file->image, file->pixels, &file->error);
    file->ok = lk_fits_image_end(&file->image, added, &file->error);
    file->pixels = NULL;
    hand_to_disk(file);
}

static bool begin_frame(const lk_frame_files *self, const json_t *entry, open_file *file)
{
    const lk_burst *burst = self->burst;
    json_t *cards = lk_frame_header_new(burst, entry, self->workers != NULL, self->warnings);
    lk_cards_add_selection(cards, burst->id, lk_metric_names[burst->params.scoring.metric], entry);
    const bool ok = (cards || lk_fail_memory(&file->error)) &&
                    lk_fits_image_begin(&file->image, file->fd, burst->format, 0, cards,
                                        self->workers, &file->error);
    json_decref(cards);
    if (ok)
        file->pixels = lk_burst_pixels(burst, (int)lk_json_integer_at(entry, "index"));
    return ok;
}

/* Headers are made here, in order, since they share the warnings. Pixels wait for any writers. */
static void begin_file(const lk_frame_files *self, const lk_frame_file *planned, open_file *file)
{
    file->ok = planned->is_cube ? lk_cube_write(self, file->fd, &file->error)
                                : begin_frame(self, planned->entry, file);
    if (planned->is_cube)
        hand_to_disk(file);
    else if (!self->writers)
        finish_file(file, 0, NULL);
}

static bool create_next(lk_frame_files *self, open_file *file, lk_error *error)
{
    const lk_path part = part_of(self, self->created);
    const lk_path folder = lk_path_parent(part.text);
    if (!lk_make_folder_in(self->opened, folder.text, error) ||
        !lk_open_folders_add(self->opened, folder.text, error))
        return false;
    *file = (open_file){lk_open_in(self->opened, part.text, O_WRONLY | O_CREAT | O_EXCL),
                        .steps = self->steps};
    if (file->fd < 0)
        return lk_fail_errno(error, "cannot create %s", part.text);
    ++*self->steps;
    begin_file(self, &self->at[self->created++], file);
    return true;
}

/* Leaves open each file that it created, whatever became of it. */
static bool write_round(lk_frame_files *self, open_file *round, int most, lk_error *error)
{
    const int first = self->created;
    bool ok = true;
    for (int i = 0; ok && i < most; i++)
        ok = create_next(self, &round[i], error);
    const int count = self->created - first;
    if (self->writers)
        lk_thread_pool_share(self->writers, finish_file, round, count);
    for (int i = 0; ok && i < count; i++)
        ok = round[i].ok ||
             lk_fail(error, "cannot write %s: %s", path_of(self, first + i), round[i].error.text);
    return ok;
}

static bool write_batch(lk_frame_files *self, lk_error *error)
{
    const int first = self->created, most = LK_MIN(BATCH, self->count - first);
    open_file *batch = malloc(most * sizeof *batch);
    if (!batch)
        return lk_fail_memory(error);
    bool ok = true;
    const int step = self->writers ? ROUND : 1;
    for (int i = 0; ok && i < most; i += step)
        ok = write_round(self, &batch[i], LK_MIN(step, most - i), error);
    for (int i = 0; i < self->created - first; i++) {
        ok = ok && (fsync(batch[i].fd) == 0 ||
                    lk_fail_errno(error, "cannot sync %s", path_of(self, first + i)));
        close(batch[i].fd);
        ++*self->steps;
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
        for (; !self->stay_parts && self->named < self->created; self->named++)
            if (!lk_rename_new_in(self->opened, part_of(self, self->named).text,
                                  path_of(self, self->named), error))
                return false;
    }
    return self->count == 0 || sync_folders(self, error);
}

bool lk_frame_files_remove(lk_frame_files *self)
{
    bool gone = true;
    for (int i = 0; i < self->created; i++)
        gone &= lk_unlink_in(self->opened,
                             i < self->named ? path_of(self, i) : part_of(self, i).text) == 0 ||
                errno == ENOENT;
    for (int i = 0; i < self->count; i++)
        lk_rmdir_in(self->opened,
                    lk_path_parent(path_of(self, i)).text); /* only if that left it empty */
    return gone;
}
