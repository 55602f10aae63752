#include "daemon/archive/relocate.h"

#include <string.h>

#include "daemon/util/text.h"

lk_path lk_locate_root(const char *manifest)
{
    return lk_path_above(manifest, LK_MANIFEST_STEPS + 1);
}

static bool has_records(const lk_open_folders *in, const char *root, const char *channel)
{
    return lk_exists_in(in, lk_path_of("%s/" LK_RECORDS_NAME "/%s", root, channel).text);
}

/* Nothing records the root that a frame was stored in, so it is told by what lies around. */
static lk_path locate_below(const lk_open_folders *in, const char *root, const char *manifest_below,
                            const char *listed)
{
    const lk_path folder = lk_path_above(listed, LK_FRAME_STEPS);
    const lk_path parent = lk_path_above(folder.text, 1);
    const lk_path channel_folder = lk_path_above(listed, LK_FRAME_STEPS - 1);
    const char *channel = basename(channel_folder.text);
    const lk_path usual = lk_path_of("%s%s", root, listed + strlen(parent.text));

    /* Its folder is one of another root's own: one that settings name has records itself. */
    if (has_records(in, parent.text, channel) && has_records(in, root, channel) &&
        !has_records(in, folder.text, "."))
        return usual;

    /*
     * Each folder above is tried as the first root, the nearest first. It is the one if it holds
     * this very manifest (we are there, or in a copy of it), or if the burst's folder has the same
     * place below our root.
     */
    for (lk_path first = folder; strchr(first.text, '/');) {
        first = lk_path_above(first.text, 1);
        const lk_path here = lk_path_of("%s%s", root, listed + strlen(first.text));
        if (lk_exists_in(in, lk_path_of("%s%s", first.text, manifest_below).text) ||
            lk_exists_in(in, lk_path_above(here.text, 1).text))
            return here;
    }

    /* Either its folder lies outside the root, or it is lost; then name the likelier place. */
    const bool moved = !lk_exists_in(in, folder.text) &&
                       lk_exists_in(in, lk_path_above(usual.text, LK_FRAME_STEPS).text);
    return moved ? usual : lk_path_of("%s", listed);
}

lk_path lk_locate_frame(const char *manifest, const char *listed)
{
    const lk_path root = lk_locate_root(manifest);
    return locate_below(NULL, root.text, manifest + strlen(root.text), listed);
}

/* Or its part, which is all that a crash may have left. */
static bool is_there(const lk_layout *layout, const char *path)
{
    return lk_exists_in(&layout->opened, path) ||
           lk_exists_in(&layout->opened, lk_path_of("%s" LK_PART, path).text);
}

lk_path lk_locate(const lk_layout *layout, const char *listed)
{
    const char *good = layout->folders[LK_GOOD_FOLDER].text,
               *bad = layout->folders[LK_BAD_FOLDER].text;
    const lk_path folder = lk_path_above(listed, LK_FRAME_STEPS);
    if (lk_text_equal(folder.text, good) || lk_text_equal(folder.text, bad))
        return lk_path_of("%s", listed);

    /* Its folder's name says which of the two it was, unless that has changed too. */
    const bool was_good = lk_text_equal(basename(folder.text), basename(good)),
               was_bad = lk_text_equal(basename(folder.text), basename(bad));
    const char *below = listed + strlen(folder.text);
    const lk_path likely = lk_path_of("%s%s", was_bad ? bad : good, below),
                  other = lk_path_of("%s%s", was_bad ? good : bad, below);
    if (is_there(layout, likely.text))
        return likely;
    if (was_good == was_bad && is_there(layout, other.text))
        return other;

    /* It may still be in a folder that the settings used to name. */
    const lk_path manifest = lk_path_of("/%s%s.json", basename(layout->folders[LK_MANIFESTS].text),
                                        lk_path_above(below, 1).text);
    const lk_path former = locate_below(&layout->opened, layout->root.text, manifest.text, listed);
    return is_there(layout, former.text) ? former : likely;
}

bool lk_locate_frames(const lk_layout *layout, json_t *manifest, lk_error *error)
{
    const json_t *frames = json_object_get(manifest, "frames");
    for (size_t i = 0; i < json_array_size(frames); i++) {
        json_t *path = json_object_get(json_array_get(frames, i), "path");
        if (json_string_length(path) > 0 &&
            json_string_set(path, lk_locate(layout, json_string_value(path)).text) != 0)
            return lk_fail_memory(error);
    }
    return true;
}
