#include "daemon/post/products.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/reader.h"
#include "daemon/protocol/event.h"
#include "daemon/util/text.h"

bool lk_products_check(const lk_store *store, lk_stage stage, int64_t bytes, int64_t spare_bytes,
                       lk_error *error)
{
    if (!lk_volumes_check(&store->site, error) ||
        !lk_volume_check(lk_volumes_products(&store->site, lk_stage_folder(stage)), error))
        return false;
    lk_path folder = lk_layout_channel(&store->layout, lk_stage_folder(stage));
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

bool lk_products_open(lk_store *store, lk_stage stage, lk_layout *layout, lk_error *error)
{
    if (!lk_store_open(store, layout, error))
        return false;
    if (lk_volume_open(lk_volumes_products(&store->site, lk_stage_folder(stage)), &layout->opened,
                       error))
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

void lk_products_tidy(lk_store *store, lk_stage stage)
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

bool lk_product_begin(lk_product_file *self, const lk_layout *layout, lk_stage stage,
                      lk_shape shape, json_t *cards, lk_error *error)
{
    const lk_path folder = lk_layout_channel(layout, lk_stage_folder(stage));
    self->in = &layout->opened;
    self->part = lk_path_of("%s/%s.%08x%08x.fits" LK_PART, folder.text, lk_stage_names[stage],
                            arc4random(), arc4random());
    if (!lk_make_folder_in(self->in, folder.text, error))
        return false;
    int fd = lk_lock_file_in(self->in, self->part.text, O_CREAT, LOCK_EX);
    if (fd < 0 && lk_is_unsupported(errno)) /* the lock only keeps lk_products_tidy away */
        fd = lk_open_in(self->in, self->part.text, O_WRONLY | O_CREAT);
    if (fd < 0)
        return lk_fail_errno(error, "cannot create a file in %s", folder.text);
    if (lk_fits_begin(&self->writer, fd, (lk_format){shape, LK_FLOAT32}, 0, cards, error))
        return true;
    lk_unlink_in(self->in, self->part.text);
    close(fd);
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
    return ok;
}

bool lk_product_end(lk_product_file *self, bool filled, const char *path, lk_error *error)
{
    const lk_path folder = lk_path_parent(path);
    const bool ok = (filled || lk_fail_prefix(error, "cannot write %s", path)) &&
                    lk_make_folder_in(self->in, folder.text, error) &&
                    lk_move_in(self->in, self->part.text, path, error) &&
                    lk_sync_folder_in(self->in, folder.text, error);
    const int cause = errno;
    if (!ok)
        lk_unlink_in(self->in, self->part.text);
    close(self->writer.fd);
    errno = cause;
    return ok;
}
