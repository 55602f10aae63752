#include "daemon/post/products.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/reader.h"
#include "daemon/post/product_cards.h"
#include "daemon/util/digest.h"

bool lk_products_check(const lk_store *store, lk_stage stage, int64_t bytes, int64_t min_free_bytes,
                       lk_error *error)
{
    if (!lk_volumes_check(&store->volumes, error) ||
        !lk_volume_check(lk_volumes_products(&store->volumes, stage), error))
        return false;
    lk_path folder = lk_layout_channel(&store->layout, lk_stage_folder(stage));
    while (!lk_exists(folder.text))
        folder = lk_path_parent(folder.text);

    lk_disk_space space;
    if (access(lk_path_of("%s/.", folder.text).text, W_OK) != 0 ||
        !lk_disk_space_of(folder.text, &space))
        return lk_fail_errno(error, "cannot write to %s", folder.text);
    return space.free_bytes - bytes >= min_free_bytes ||
           lk_fail(error, "the disk of %s has %.0f MiB free, too little%s", folder.text,
                   floor((double)space.free_bytes / LK_MIB),
                   min_free_bytes > 0 ? " to stay above output.min_free_mib" : "");
}

bool lk_products_open(lk_store *store, lk_stage stage, lk_layout *layout, lk_error *error)
{
    if (lk_store_open(store, layout, error) &&
        lk_volume_open(lk_volumes_products(&store->volumes, stage), &layout->opened, error))
        return true;
    lk_store_close(layout);
    return false;
}

static void remove_if_abandoned(const lk_open_folders *in, const char *part)
{
    const int fd = lk_lock_file_in(in, part, 0, LOCK_EX | LOCK_NB);
    if (fd >= 0 || errno != EWOULDBLOCK)
        lk_unlink_in(in, part);
    if (fd >= 0)
        close(fd);
}

void lk_products_remove_partial(lk_store *store, lk_stage stage)
{
    lk_layout layout;
    if (!lk_products_open(store, stage, &layout, &(lk_error){0}))
        return;
    const lk_path folder = lk_layout_channel(&layout, lk_stage_folder(stage));
    const lk_path pattern = lk_path_of("%s.*fits" LK_PART, lk_stage_names[stage]);
    DIR *listing = lk_opendir_in(&layout.opened, folder.text);
    for (const struct dirent *item; listing && (item = readdir(listing));)
        if (fnmatch(pattern.text, item->d_name, 0) == 0)
            remove_if_abandoned(&layout.opened,
                                lk_path_of("%s/%s", folder.text, item->d_name).text);
    if (listing)
        closedir(listing);
    lk_store_close(&layout);
}

static bool names_good_frame(const json_t *cards, const lk_manifest *manifest, bool combines_frames,
                             int number)
{
    const json_int_t index =
        combines_frames ? json_integer_value(lk_cards_value(cards, LK_STACK_REFERENCE)) : number;
    if (index < 0 || index >= manifest->frame_count)
        return false;
    const lk_manifest_frame *frame = &manifest->frames[index];
    char digest[LK_DIGEST_TEXT_SIZE];
    const bool may_be_bad =
        strcmp(lk_cards_text(cards, "POSTMETH"), lk_stage_names[LK_RECONSTRUCT]) == 0;
    return (frame->verdict == LK_GOOD || (may_be_bad && frame->verdict == LK_BAD)) &&
           (!combines_frames || frame->group == number) &&
           strcmp(lk_cards_text(cards, LK_RAW_DIGEST), lk_digest_text(frame->digest, digest)) == 0;
}

bool lk_product_belongs(const char *path, const lk_manifest *manifest, bool combines_frames,
                        int number, lk_error *error)
{
    lk_fits_reader *reader = lk_fits_open(path, error);
    json_t *cards = reader ? lk_fits_cards(reader, 0, error) : NULL;
    const bool ok = cards && (names_good_frame(cards, manifest, combines_frames, number) ||
                              lk_fail(error, "it was not made from this burst's good frames"));
    json_decref(cards);
    lk_fits_close(reader);
    return ok;
}

int64_t lk_product_bytes(lk_shape shape)
{
    return (int64_t)lk_format_bytes((lk_format){shape, LK_FLOAT32});
}

/* The two slow steps take no lock of this process, so a low-priority thread may run them. */
static bool write_pixels(void *context, lk_error *error)
{
    lk_product_write *self = context;
    return lk_fits_end(&self->writer, lk_fits_add_plane(&self->writer, self->pixels, error), error);
}

static bool sync_file(void *context, lk_error *error)
{
    lk_product_write *self = context;
    const bool ok = fsync(self->fd) == 0 || lk_fail_errno(error, "sync failed");
    /* luckyd does not read it again, and the page cache is better spent on pending frames. */
    posix_fadvise(self->fd, 0, 0, POSIX_FADV_DONTNEED);
    self->is_done = true;
    return ok;
}

/* Returns the descriptor, or -1. The lock only keeps `lk_products_remove_partial` away. */
static int create_partial(const lk_open_folders *in, const char *part, lk_error *error)
{
    const lk_path folder = lk_path_parent(part);
    if (!lk_make_folder_in(in, folder.text, error))
        return -1;
    int fd = lk_lock_file_in(in, part, O_CREAT, LOCK_EX);
    if (fd < 0 && lk_errno_is_unsupported(errno))
        fd = lk_open_in(in, part, O_WRONLY | O_CREAT);
    if (fd < 0)
        lk_error_set_errno(error, "cannot create a file in %s", folder.text);
    return fd;
}

/* Returns `ok`, and keeps `errno`. */
static bool close_partial(lk_product_write *self, bool ok)
{
    const int cause = errno;
    lk_worker_stop(self->worker);
    if (!ok)
        lk_unlink_in(self->in, self->part.text);
    close(self->fd);
    errno = cause;
    return ok;
}

bool lk_product_write_begin(lk_product_write *self, const lk_product *product,
                            const lk_layout *layout, lk_worker_kind kind, lk_error *error)
{
    *self = (lk_product_write){.in = &layout->opened, .pixels = product->pixels};
    self->part = lk_path_of("%s/%s.%08x%08x.fits" LK_PART,
                            lk_layout_channel(layout, lk_stage_folder(product->stage)).text,
                            lk_stage_names[product->stage], arc4random(), arc4random());
    if ((self->fd = create_partial(self->in, self->part.text, error)) < 0)
        return false;
    const lk_format format = {product->shape, LK_FLOAT32};
    if (!(self->worker = lk_worker_start("post-write", kind, error)) ||
        !lk_fits_begin(&self->writer, self->fd, format, 0, product->cards, error))
        return close_partial(self, false);
    lk_worker_submit(self->worker, write_pixels, self);
    lk_worker_submit(self->worker, sync_file, self);
    return true;
}

void lk_product_write_release_pixels(lk_product_write *self)
{
    if (!self->has_read_pixels)
        self->ok = lk_worker_wait(self->worker, (lk_deadline){0}, &self->error);
    self->has_read_pixels = true;
}

bool lk_product_write_end(lk_product_write *self, const char *path, lk_error *error)
{
    lk_product_write_release_pixels(self);
    const bool is_synced = self->ok && lk_worker_wait(self->worker, (lk_deadline){0}, &self->error);
    errno = 0;
    return close_partial(
        self, (is_synced || lk_fail(error, "cannot write %s: %s", path, self->error.text)) &&
                  lk_make_folder_in(self->in, lk_path_parent(path).text, error) &&
                  lk_move_in(self->in, self->part.text, path, error));
}
