#include "daemon/post/frame_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "daemon/archive/stored_file.h"
#include "daemon/formats/fits/solarnet.h"
#include "daemon/pipeline/dark_fit.h"
#include "daemon/protocol/event.h"
#include "daemon/util/digest.h"
#include "daemon/util/files.h"
#include "daemon/util/text.h"

typedef struct reading {
    const lk_source *source;
    lk_fits_reader *reader;
    int64_t number; /* of the frame in its file */
} reading;

static void convert(const lk_source *self)
{
    const size_t count = (size_t)self->format.shape.rows * self->format.shape.cols;
    const lk_calibration *maps = self->calibration;
    lk_pixels_to_floats(self->plane, self->raw, self->format);
    for (size_t i = 0; maps && i < count; i++)
        self->plane[i] = (self->plane[i] - maps->dark[i]) * maps->gain[i];
}

/* The calibration is today's, and need not be the one that the burst was ranked with. */
static bool suits_calibration(const reading *self, lk_error *error)
{
    const lk_calibration *maps = self->source->calibration;
    if (maps && lk_row_orders_clash(maps->row_order, lk_fits_raster(self->reader).row_order))
        return lk_fail(error, "its ROWORDER is not that of the dark, flat or mask");
    return !maps || lk_dark_check(maps, lk_view_of(self->source->raw, self->source->format), error);
}

static bool read_pixels(void *context, lk_error *error)
{
    const reading *self = context;
    const lk_source *source = self->source;
    char digest[LK_DIGEST_TEXT_SIZE];
    lk_frame frame = {.format = source->format};
    if (!lk_fits_read(self->reader, self->number, source->raw, &frame, error))
        return false;
    lk_digest_text(frame.digest, digest);
    if (strcmp(digest, lk_json_string_at(source->entry, "digest")) != 0)
        return lk_fail(error, "its pixels do not give the manifest's digest");
    if (!suits_calibration(self, error))
        return false;
    convert(source);
    return true;
}

/* cfitsio does not tell a bad file from a disk that fails or a lack of permission. */
static bool is_fault_of_file(const char *path, lk_error *error)
{
    char block[1 << 16];
    const int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t got = -1;
    while (fd >= 0 && (got = read(fd, block, sizeof block)) > 0)
        continue;
    const bool own = got == 0 || errno == ENOENT || errno == ENOTDIR || errno == EISDIR ||
                     lk_fail_errno(error, "cannot read it");
    if (fd >= 0)
        close(fd);
    return own;
}

lk_source_result lk_source_read(const lk_source *self, lk_worker *worker, json_t **cards,
                                lk_error *error)
{
    const int64_t plane = lk_entry_plane(self->entry);
    const lk_path path = lk_path_through(self->in, self->path);
    /* Opening takes cfitsio's lock, as storing a burst does, so it is not left to the deputy. */
    reading task = {self, lk_fits_open(path.text, error), LK_MAX(plane, 0)};
    *cards = NULL;
    const bool ok = task.reader && lk_stored_file_check(task.reader, self->format, plane, error) &&
                    (*cards = lk_fits_cards(task.reader, task.number, error)) &&
                    lk_worker_run(worker, read_pixels, &task, (lk_deadline){0}, error);
    lk_fits_close(task.reader);
    if (ok) {
        lk_solarnet_complete(*cards, ""); /* an earlier release may have stored it */
        return LK_READ;
    }
    json_decref(*cards);
    *cards = NULL;
    const lk_source_result outcome = is_fault_of_file(path.text, error) ? LK_SPOILT : LK_UNREADABLE;
    lk_error_prefix(error, "%s", self->path);
    return outcome;
}
