#include "daemon/archive/stored_calibration.h"

#include <stdlib.h>

#include "daemon/archive/relocate.h"
#include "daemon/formats/calibration_files.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/reader.h"
#include "daemon/formats/fits/writer.h"
#include "daemon/pipeline/dark_check.h"

#define CELLS_SUFFIX ".cells"

enum { MASTER_DEPTH = 4 }; /* calibration/CHANNEL/DAY/NAME.dark.fits */

lk_path lk_layout_calibration(const lk_layout *layout)
{
    return lk_path_of("%s/calibration/%s", layout->root.text, layout->channel);
}

void lk_stored_calibration_locate(lk_layout *layout, const char *manifest_path,
                                  const lk_manifest *manifest)
{
    const lk_manifest_frame *frame = manifest->frames;
    while (!frame->path && frame < manifest->frames + manifest->frame_count - 1)
        frame++;
    const char *const *files = manifest->ranking.calibration.files;
    const struct {
        const char *path;
        int depth; /* below the root */
    } clues[] = {{manifest_path, LK_MANIFEST_DEPTH + 1},
                 {frame->path, LK_FRAME_DEPTH + 1},
                 {files[LK_PART_DARK], MASTER_DEPTH},
                 {files[LK_PART_FLAT], MASTER_DEPTH}};
    *layout = (lk_layout){0};
    snprintf(layout->channel, sizeof layout->channel, "%s", manifest->channel);
    for (int i = 0; i < LK_LENGTH(clues); i++) {
        if (!clues[i].path || clues[i].path[0] != '/')
            continue;
        layout->root = lk_path_ancestor(clues[i].path, clues[i].depth);
        if (lk_exists(lk_layout_calibration(layout).text))
            return;
    }
    layout->root = lk_locate_root(manifest_path);
}

static lk_path path_of(const lk_layout *layout, const char *digest, const char *suffix)
{
    return lk_path_of("%s/applied/%s%s.fits", lk_layout_calibration(layout).text, digest, suffix);
}

/* Cells in a single row are never scored, and their cube would be read back as one image. */
static bool has_file(const lk_calibration *maps)
{
    return LK_MIN(maps->shape.rows, maps->shape.cols) > 1;
}

static bool write_planes(int fd, const lk_calibration *maps, lk_error *error)
{
    json_t *cards = json_object();
    lk_cards_add_line(cards, "COMMENT", json_string("calibrated = (raw - plane 1) * plane 2"));
    lk_fits_writer writer;
    const bool ok =
        lk_fits_begin(&writer, fd, (lk_format){maps->shape, LK_FLOAT32}, 2, cards, error) &&
        lk_fits_end(&writer,
                    lk_fits_add_plane(&writer, maps->dark, error) &&
                        lk_fits_add_plane(&writer, maps->gain, error),
                    error);
    json_decref(cards);
    return ok;
}

/* Another process may be writing the same bytes to `path`, so each begins under its own name. */
static bool write_file(const lk_open_folders *in, const char *path, const lk_calibration *maps,
                       lk_error *error)
{
    if (!has_file(maps))
        return true;
    const lk_path own = lk_path_of("%s.%08x", path, arc4random()), folder = lk_path_parent(path);
    const int fd =
        lk_make_folder_in(in, folder.text, error) ? lk_part_begin(in, own.text, error) : -1;
    return fd >= 0 &&
           lk_part_end(in, fd, write_planes(fd, maps, error), own.text, LK_SAVE_NEW, error) &&
           (lk_rename_in(in, own.text, path) == 0 ||
            lk_fail_errno(error, "cannot write %s", path)) &&
           lk_sync_folder_in(in, folder.text, error);
}

bool lk_stored_calibration_write(const lk_layout *layout, const lk_burst *burst, lk_error *error)
{
    const lk_open_folders *in = &layout->opened;
    for (int i = 0; i < burst->group_count; i++) {
        const lk_calibration *maps = lk_burst_calibration(burst, i);
        const bool was_scored = (burst->groups ? burst->groups[i].area : burst->area).rows > 0;
        if (!was_scored || !maps || !maps->digest[0])
            continue;
        const lk_path path = path_of(layout, maps->digest, "");
        if (!lk_exists_in(in, path.text) &&
            !(write_file(in, path_of(layout, maps->digest, CELLS_SUFFIX).text, maps->cells,
                         error) &&
              write_file(in, path.text, maps, error)))
            return false;
    }
    return true;
}

static bool read_file(const lk_layout *layout, lk_path path, lk_calibration *maps, lk_error *error)
{
    if (!has_file(maps))
        return true;
    lk_fits_reader *reader = lk_fits_open(lk_path_via_proc(&layout->opened, path.text).text, error);
    lk_frame frame = {.format = {maps->shape, LK_FLOAT32}};
    const bool ok = reader &&
                    ((lk_format_equal(lk_fits_images(reader)->format, frame.format) &&
                      lk_fits_images(reader)->frame_count == 2) ||
                     lk_fail(error, "it is not two planes of the frames' shape")) &&
                    lk_fits_read(reader, 0, maps->dark, &frame, error) &&
                    lk_fits_read(reader, 1, maps->gain, &frame, error);
    lk_fits_close(reader);
    return ok || lk_fail_prefix(error, "%s", path.text);
}

static bool read_maps(const lk_layout *layout, const lk_calibration_record *record,
                      lk_calibration *maps, lk_error *error)
{
    const lk_path path = path_of(layout, record->digest, "");
    if (!read_file(layout, path, maps, error) ||
        !read_file(layout, path_of(layout, record->digest, CELLS_SUFFIX), maps->cells, error))
        return false;
    lk_calibration_set_digest(maps);
    if (record->files[LK_PART_DARK])
        lk_dark_find_traits(maps);
    for (lk_calibration_part part = 0; part < LK_CALIBRATION_PARTS; part++)
        if (!lk_calibration_set_file(maps, part, record->files[part], error))
            return false;
    return strcmp(maps->digest, record->digest) == 0 ||
           lk_fail(error, "%s: its pixels have changed", path.text);
}

lk_calibration *lk_stored_calibration_read(const lk_layout *layout,
                                           const lk_calibration_record *record, lk_shape shape,
                                           lk_error *error)
{
    lk_calibration *maps = NULL;
    if ((lk_is_id(record->digest) || lk_fail(error, "its digest in the manifest is damaged")) &&
        (maps = lk_calibration_with_cells(shape, error)) && read_maps(layout, record, maps, error))
        return maps;
    lk_calibration_unref(maps);
    lk_error_prefix(error, "cannot read the calibration that it was ranked with");
    return NULL;
}
