#include "daemon/archive/stored_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "daemon/formats/fits/writer.h"
#include "daemon/util/files.h"

bool lk_stored_file_check(const lk_fits_reader *reader, lk_format format, int64_t plane,
                          lk_error *error)
{
    const int64_t frames = lk_fits_images(reader)->frame_count;
    if (!lk_format_equal(lk_fits_images(reader)->format, format) ||
        (plane == LK_NO_PLANE && frames != 1))
        return lk_fail(error, "its shape or type is not the manifest's");
    if (plane == LK_NO_PLANE)
        return true;
    if (plane < 0 || plane >= frames)
        return lk_fail(error, "it has no plane %" PRId64, plane);
    return lk_fits_images(reader)->has_tables ||
           lk_fail(error, "its tables are missing or cut short");
}

bool lk_stored_file_read(lk_fits_reader *reader, const lk_manifest_frame *entry, void *pixels,
                         lk_frame *frame, lk_error *error)
{
    return lk_stored_file_check(reader, frame->format, entry->plane, error) &&
           lk_fits_read(reader, LK_MAX(entry->plane, 0), pixels, frame, error) &&
           (lk_digest_equal(frame->digest, entry->digest) ||
            lk_fail(error, "its pixels do not give the manifest's digest"));
}

/*
 * This is the quick test, which needs no FITS library. A complete file of one uncompressed frame
 * has the END card in the last block before as many blocks as its pixels fill.
 */
static bool ends_with_pixels(int fd, off_t size, lk_format format)
{
    const off_t blocks = LK_CEIL_DIV((off_t)lk_format_bytes(format), LK_FITS_BLOCK);
    char block[LK_FITS_BLOCK], end[LK_FITS_CARD + 1];
    snprintf(end, sizeof end, "%-*s", LK_FITS_CARD, "END");
    return pread(fd, block, sizeof block, size - (blocks + 1) * LK_FITS_BLOCK) == sizeof block &&
           memmem(block, sizeof block, end, LK_FITS_CARD);
}

bool lk_stored_file_is_complete(const lk_open_folders *in, const lk_manifest_frame *entry,
                                lk_format format)
{
    struct stat info;
    const int fd = lk_open_in(in, entry->path, O_RDONLY | O_NONBLOCK);
    if (fd < 0)
        return errno != ENOENT && errno != ENOTDIR; /* Other errors do not show that it is lost. */
    const bool has_whole_blocks = fstat(fd, &info) == 0 && info.st_size % LK_FITS_BLOCK == 0;
    const bool is_plain = has_whole_blocks && entry->plane == LK_NO_PLANE &&
                          ends_with_pixels(fd, info.st_size, format);
    close(fd);
    if (!has_whole_blocks || is_plain)
        return is_plain;
    lk_error ignored;
    lk_fits_reader *reader = lk_fits_open(lk_path_via_proc(in, entry->path).text, &ignored);
    const bool complete = reader && !lk_fits_damage(reader) &&
                          lk_stored_file_check(reader, format, entry->plane, &ignored);
    lk_fits_close(reader);
    return complete;
}
