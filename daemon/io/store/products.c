#include "daemon/io/store/products.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "daemon/io/event.h"
#include "daemon/io/fits/cards.h"
#include "daemon/io/fits/reader.h"
#include "daemon/io/text.h"

static lk_path part_path(const lk_store *store, lk_stage stage)
{
    return lk_path_of("%s/%s.fits" LK_PART,
                      lk_layout_channel(&store->layout, lk_stage_folder(stage)).text,
                      lk_stage_names[stage]);
}

bool lk_products_check(const lk_store *store, lk_stage stage, int64_t bytes, int64_t spare_bytes,
                       lk_error *error)
{
    if (!lk_site_check(&store->site, error) ||
        !lk_place_check(lk_site_products(&store->site, lk_stage_folder(stage)), error))
        return false;
    lk_path folder = lk_path_parent(part_path(store, stage).text);
    while (!lk_exists(folder.text))
        folder = lk_path_parent(folder.text);

    lk_space space;
    if (access(lk_path_of("%s/.", folder.text).text, W_OK) != 0 ||
        !lk_space_of(folder.text, &space))
        return lk_fail_errno(error, "cannot write to %s", folder.text);
    return space.free_bytes - bytes >= spare_bytes ||
           lk_fail(error, "the disk of %s has %.0f MiB free, too little%s", folder.text,
                   floor((double)space.free_bytes / LK_MIB),
                   spare_bytes > 0 ? " to stay above output.min_free_mib" : "");
}

/* A file system that has no locks is no reason not to write. */
static int lock_folder(const char *part, int operation)
{
    const int fd = open(lk_path_parent(part).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || flock(fd, operation) == 0 || errno != EWOULDBLOCK)
        return fd;
    close(fd);
    return -1;
}

void lk_products_tidy(const lk_store *store, lk_stage stage)
{
    const lk_path part = part_path(store, stage);
    const int fd = lock_folder(part.text, LOCK_EX | LOCK_NB);
    if (fd < 0)
        return;
    unlink(part.text);
    close(fd);
}

static bool names_good_frame(const json_t *cards, const json_t *manifest, bool is_stack, int number)
{
    const json_int_t index =
        is_stack ? json_integer_value(lk_cards_value(cards, LK_STACK_REFERENCE)) : number;
    const json_t *entry = json_array_get(json_object_get(manifest, "frames"), (size_t)index);
    return lk_entry_is_good(entry) && (!is_stack || lk_entry_group(entry) == number) &&
           lk_text_equal(json_string_value(lk_cards_value(cards, LK_RAW_DIGEST)),
                         lk_json_string_at(entry, "digest"));
}

bool lk_product_belongs(const char *path, const json_t *manifest, bool is_stack, int number,
                        lk_error *error)
{
    lk_fits_reader *reader = lk_fits_open(path, error);
    json_t *cards = reader ? lk_fits_cards(reader, 0, error) : NULL;
    const bool ok = cards && (names_good_frame(cards, manifest, is_stack, number) ||
                              lk_fail(error, "it was not made from this burst's good frames"));
    json_decref(cards);
    lk_fits_close(reader);
    return ok;
}

bool lk_product_begin(lk_product_file *self, const lk_store *store, lk_stage stage, lk_shape shape,
                      json_t *cards, lk_error *error)
{
    self->part = part_path(store, stage);
    if (!lk_make_folder(lk_path_parent(self->part.text).text, error))
        return false;
    self->folder_fd = lock_folder(self->part.text, LOCK_EX);
    if (self->folder_fd < 0)
        return lk_fail_errno(error, "cannot open the folder of %s", self->part.text);

    /* Not truncated: after a crash on NFS, the part may be a second name of the last product. */
    unlink(self->part.text);
    const int fd = open(self->part.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) {
        lk_error_set_errno(error, "cannot create %s", self->part.text);
    } else if (lk_fits_begin(&self->writer, fd, (lk_format){shape, LK_FLOAT32}, 0, cards, error)) {
        return true;
    } else {
        close(fd);
        unlink(self->part.text);
    }
    close(self->folder_fd);
    return false;
}

bool lk_product_fill(lk_product_file *self, const float *pixels, lk_error *error)
{
    const int fd = self->writer.fd;
    const bool ok =
        lk_fits_end(&self->writer, lk_fits_add_plane(&self->writer, pixels, error), error) &&
        (fsync(fd) == 0 || lk_fail_errno(error, "sync failed"));
    /* Nothing here reads it again, and the cache is better spent on frames that are still owed. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    close(fd);
    return ok;
}

bool lk_product_end(lk_product_file *self, bool filled, const char *path, lk_error *error)
{
    const lk_path folder = lk_path_parent(path);
    const bool ok = (filled || lk_fail_prefix(error, "cannot write %s", path)) &&
                    lk_make_folder(folder.text, error) && lk_move(self->part.text, path, error) &&
                    lk_sync_folder(folder.text, error);
    const int cause = errno;
    if (!ok)
        unlink(self->part.text);
    close(self->folder_fd);
    errno = cause;
    return ok;
}
