#include "tools/lucky/commands/report/pictures.h"

#include <stdlib.h>

#include "daemon/formats/fits/reader.h"
#include "daemon/formats/frame_cards.h"
#include "daemon/protocol/preview.h"

/* Returns NULL if the file is gone or damaged, or is not of the burst's shape. */
static json_t *picture_of_file(const lk_manifest *manifest, const char *path, int64_t plane)
{
    lk_error ignored;
    lk_fits_reader *reader = lk_fits_open(path, &ignored);
    if (!reader)
        return NULL;
    lk_frame frame = {.format = lk_fits_images(reader)->format};
    const bool fits = lk_shape_equal(frame.format.shape, manifest->format.shape) &&
                      plane < lk_fits_images(reader)->frame_count;
    void *pixels = fits ? malloc(lk_format_bytes(frame.format)) : NULL;
    json_t *cards = pixels ? lk_fits_cards(reader, plane, &ignored) : NULL, *picture = NULL;
    if (cards && lk_fits_read(reader, plane, pixels, &frame, &ignored)) {
        lk_pixel_layout layout = lk_pixel_layout_of_cards(cards);
        layout.bayer |= manifest->bayer;
        picture =
            lk_preview_picture(lk_view_of(pixels, frame.format), manifest->ranking.region, layout);
    }
    json_decref(cards);
    free(pixels);
    lk_fits_close(reader);
    return picture;
}

/* As in a preview, that is the group whose quality the burst reports. */
static int shown_group(const lk_manifest *manifest)
{
    for (int i = 0; i < manifest->group_count; i++)
        if (manifest->groups[i].ranking.quality == manifest->ranking.quality)
            return i;
    return manifest->group_count ? 0 : LK_NO_GROUP;
}

static json_t *picture_of_best_frame(const lk_manifest *manifest, lk_label *caption)
{
    const int group = shown_group(manifest);
    const lk_manifest_frame *best = NULL;
    for (int i = 0; i < manifest->frame_count; i++) {
        const lk_manifest_frame *frame = &manifest->frames[i];
        if (frame->rank && frame->group == group && (!best || frame->rank < best->rank) &&
            frame->path && lk_exists(frame->path))
            best = frame;
    }
    if (!best)
        return NULL;
    *caption = lk_label_of("frame %d, rank %d", best->index, best->rank);
    return picture_of_file(manifest, best->path, LK_MAX(best->plane, 0));
}

json_t *lk_report_picture(const lk_report *report, const lk_stored_burst *burst, lk_label *caption)
{
    static const struct {
        lk_stage stage;
        const char *name;
    } products[] = {{LK_RECONSTRUCT, "reconstruction"}, {LK_STACK, "stack"}};
    lk_manifest *manifest = lk_stored_burst_read(burst, &(lk_error){0});
    json_t *picture = NULL;
    for (int i = 0; manifest && !picture && i < LK_LENGTH(products); i++) {
        const lk_path path =
            lk_report_product(report, burst, products[i].stage, shown_group(manifest));
        picture = picture_of_file(manifest, path.text, 0);
        *caption = lk_label_of("%s", products[i].name);
    }
    if (manifest && !picture)
        picture = picture_of_best_frame(manifest, caption);
    lk_manifest_unref(manifest);
    return picture;
}
