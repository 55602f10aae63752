#include "tools/lucky/commands/verify/file_checks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "daemon/archive/stored_file.h"
#include "daemon/formats/fits/cfitsio.h"
#include "daemon/post/products.h"
#include "daemon/util/text.h"
#include "tools/lucky/commands/verify/paths.h"

/* cfitsio gives 1 for a sum that is right, 0 for none, and -1 for a wrong one. */
static bool check_sum(const char *name, int result, lk_error *error)
{
    return result == 1 || lk_fail(error, "its %s is %s", name, result ? "wrong" : "absent");
}

static bool check_hdus(fitsfile *file, LONGLONG size, lk_error *error)
{
    for (LONGLONG end = 0;;) {
        int status = 0, data = 0, whole = 0;
        fits_get_hduaddrll(file, NULL, NULL, &end, &status);
        if (end <= size)
            fits_verify_chksum(file, &data, &whole, &status);
        if (!lk_cfitsio_check(status, "cannot read it", error))
            return false;
        if (end > size || (end < size && fits_movrel_hdu(file, 1, NULL, &status) != 0))
            return lk_fail(error, "it is %s: its header needs %lld bytes and it has %lld",
                           end > size ? "truncated" : "too long", end, size);
        if (!check_sum("DATASUM", data, error) || !check_sum("CHECKSUM", whole, error))
            return false;
        if (end == size)
            return true;
    }
}

static bool check_size_and_sums(const char *path, lk_error *error)
{
    fitsfile *file = NULL;
    struct stat info;
    int status = 0;
    if (stat(path, &info) != 0)
        return lk_fail_errno(error, "cannot read it");
    lk_cfitsio_init();
    if (fits_open_diskfile(&file, path, READONLY, &status) != 0)
        return lk_cfitsio_check(status, "cannot read it", error);
    const bool ok = check_hdus(file, info.st_size, error);
    fits_close_file(file, &(int){0});
    return ok;
}

static bool check_pixels(lk_fits_reader *reader, const lk_manifest *manifest,
                         const lk_manifest_frame *entry, lk_error *error)
{
    /* This comes first, so that a damaged manifest's shape never decides how much is allocated. */
    if (!lk_stored_file_check(reader, manifest->format, entry->plane, error))
        return false;
    lk_frame frame = {.format = manifest->format};
    void *pixels = malloc(lk_format_bytes(frame.format));
    const bool ok =
        pixels ? lk_stored_file_read(reader, entry, pixels, &frame, error) : lk_fail_memory(error);
    free(pixels);
    return ok ||
           (entry->plane != LK_NO_PLANE && lk_fail_prefix(error, "plane %" PRId64, entry->plane));
}

bool lk_verify_frame(const char *path, const lk_manifest *manifest, const lk_manifest_frame *frame,
                     lk_error *error)
{
    lk_fits_reader *reader = lk_fits_open(path, error);
    const bool ok =
        reader && check_size_and_sums(path, error) && check_pixels(reader, manifest, frame, error);
    lk_fits_close(reader);
    return ok;
}

bool lk_verify_cube(const char *path, const lk_manifest *manifest, lk_error *error)
{
    lk_fits_reader *reader = lk_fits_open(path, error);
    bool ok = reader && check_size_and_sums(path, error);
    int64_t listed = 0;
    for (int i = 0; ok && i < manifest->frame_count; i++) {
        if (manifest->frames[i].plane == LK_NO_PLANE)
            continue;
        ok = check_pixels(reader, manifest, &manifest->frames[i], error);
        listed++;
    }
    ok = ok && (listed == lk_fits_images(reader)->frame_count ||
                lk_fail(error, "it has %" PRId64 " planes, and the manifest lists %" PRId64,
                        lk_fits_images(reader)->frame_count, listed));
    lk_fits_close(reader);
    return ok;
}

static bool is_in_sibling_folder(const char *path, const char *manifest_folder, const char *folder)
{
    const lk_path start = lk_path_of("%s/%s/", lk_path_ancestor(manifest_folder, 1).text, folder);
    return lk_text_after(path, start.text) != NULL;
}

static bool is_product_of_group(const char *path, const char *manifest_folder)
{
    return is_in_sibling_folder(path, manifest_folder, "stacked") ||
           is_in_sibling_folder(path, manifest_folder, "reconstructed");
}

bool lk_is_product(const char *path, const char *manifest_folder)
{
    return is_in_sibling_folder(path, manifest_folder, "denoised") ||
           is_product_of_group(path, manifest_folder);
}

/* Removes the extension and the group from a product's path. Returns the group, or LK_NO_GROUP. */
static int cut_group_name(lk_path *path)
{
    path->text[strlen(path->text) - strlen(".fits")] = '\0';
    char *mark = strstr(basename(path->text), LK_GROUP_MARK);
    if (!mark)
        return LK_NO_GROUP;
    *mark = '\0';
    return (int)strtol(mark + strlen(LK_GROUP_MARK), NULL, 10);
}

/*
 * Returns the highest revision that can be read, or NULL if the first cannot. The manifest of a
 * burst whose id ends in .r2 has the file name of a revision, so the contents decide.
 */
static lk_manifest *read_latest_revision(const char *stem, lk_error *error)
{
    lk_manifest *latest = lk_manifest_read(lk_manifest_revision_path(stem, 1).text, error);
    for (int revision = 2; latest; revision++) {
        const lk_path path = lk_manifest_revision_path(stem, revision);
        if (!lk_exists(path.text))
            break;
        lk_manifest *next = lk_manifest_read(path.text, error);
        const bool is_revision = next && next->revision == revision;
        lk_manifest_unref(is_revision ? latest : next);
        latest = is_revision ? next : latest;
    }
    return latest;
}

bool lk_verify_product(const char *path, const char *manifest_folder, lk_manifest_cache *cache,
                       lk_error *error)
{
    if (!lk_ends_with(path, ".fits"))
        return lk_fail(error, "no post-stage makes such a file");
    const bool is_of_group = is_product_of_group(path, manifest_folder);
    lk_path burst = is_of_group ? lk_path_of("%s", path) : lk_path_ancestor(path, 1);
    const int number = is_of_group ? cut_group_name(&burst) : (int)strtol(basename(path), NULL, 10);
    const char *below = burst.text + strlen(lk_path_ancestor(burst.text, LK_MANIFEST_DEPTH).text);
    const lk_path stem = lk_path_of("%s%s", manifest_folder, below);
    if (strcmp(stem.text, cache->stem.text) != 0) {
        lk_manifest_unref(cache->manifest);
        *cache = (lk_manifest_cache){stem, read_latest_revision(stem.text, error)};
    }
    if (!cache->manifest)
        return lk_fail(error, "its burst has no manifest that can be read");
    return check_size_and_sums(path, error) &&
           lk_product_belongs(path, cache->manifest, is_of_group, number, error);
}
