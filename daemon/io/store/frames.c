#include "daemon/io/store/frames.h"

#include <fcntl.h>
#include <unistd.h>

#include "daemon/io/files.h"
#include "daemon/io/fits/image.h"
#include "daemon/io/store/cube.h"
#include "daemon/io/store/heading.h"
#include "daemon/io/text.h"

/* Files that are open at once, waiting to be synced together. */
enum { BATCH = 100 };

static const char *path_of(const lk_frame_files *self, int i)
{
    return lk_json_string_at(self->at[i].entry, "path");
}

static lk_path part_of(const lk_frame_files *self, int i)
{
    return lk_path_of("%s" LK_PART, path_of(self, i));
}

static bool write_frame(const lk_frame_files *self, const json_t *entry, int fd, lk_error *error)
{
    const lk_burst *burst = self->burst;
    const void *pixels = lk_burst_pixels(burst, (int)lk_json_integer_at(entry, "index"));
    json_t *cards = lk_heading_of(burst, entry, self->workers != NULL, self->warnings);
    lk_cards_add_selection(cards, burst->id, lk_metric_names[burst->rules.recipe.metric], entry);
    lk_fits_image image;
    const bool ok =
        (cards || lk_fail_memory(error)) &&
        lk_fits_image_begin(&image, fd, burst->format, 0, cards, self->workers, error) &&
        lk_fits_image_end(&image, lk_fits_image_add_plane(&image, pixels, error), error);
    json_decref(cards);
    return ok;
}

static bool write_one(const lk_frame_files *self, const lk_frame_file *file, int fd,
                      lk_error *error)
{
    const bool ok =
        file->is_cube ? lk_cube_write(self, fd, error) : write_frame(self, file->entry, fd, error);
    /* The disk works on this file while the next is encoded, and leaves fsync little to wait for.
     */
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return ok;
}

static bool write_batch(lk_frame_files *self, lk_error *error)
{
    const int first = self->created, end = LK_MIN(first + BATCH, self->count);
    int fds[BATCH];
    bool ok = true;
    for (int i = first; ok && i < end; i++) {
        if (!lk_make_folder(lk_path_parent(path_of(self, i)).text, error))
            ok = false;
        else if ((fds[i - first] = open(part_of(self, i).text,
                                        O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0)
            ok = lk_fail_errno(error, "cannot create %s", part_of(self, i).text);
        else if (!write_one(self, &self->at[self->created++], fds[i - first], error))
            ok = lk_fail_prefix(error, "cannot write %s", path_of(self, i));
        ++*self->steps;
    }
    for (int i = first; i < self->created; i++) {
        ok = ok && (fsync(fds[i - first]) == 0 ||
                    lk_fail_errno(error, "cannot sync %s", path_of(self, i)));
        close(fds[i - first]);
        ++*self->steps;
    }
    return ok;
}

/* A burst's files lie in at most two folders. */
static bool sync_folders(const lk_frame_files *self, lk_error *error)
{
    const lk_path first = lk_path_parent(path_of(self, 0));
    for (int i = 1; i < self->count; i++) {
        const lk_path other = lk_path_parent(path_of(self, i));
        if (strcmp(other.text, first.text) != 0)
            return lk_sync_folder(first.text, error) && lk_sync_folder(other.text, error);
    }
    return lk_sync_folder(first.text, error);
}

bool lk_frame_files_write(lk_frame_files *self, lk_error *error)
{
    while (self->created < self->count) {
        if (!write_batch(self, error))
            return false;
        for (; self->named < self->created; self->named++)
            if (!lk_rename_new(part_of(self, self->named).text, path_of(self, self->named), error))
                return false;
    }
    return self->count == 0 || sync_folders(self, error);
}

bool lk_frame_files_remove(lk_frame_files *self)
{
    bool gone = true;
    for (int i = 0; i < self->created; i++)
        gone &= unlink(i < self->named ? path_of(self, i) : part_of(self, i).text) == 0;
    for (int i = 0; i < self->count; i++)
        rmdir(lk_path_parent(path_of(self, i)).text); /* only if that left it empty */
    return gone;
}
