#include "daemon/archive/relocate.h"

#include <string.h>

#include "daemon/util/text.h"

lk_path lk_locate_root(const char *manifest_path)
{
    return lk_path_ancestor(manifest_path, LK_MANIFEST_DEPTH + 1);
}

static bool has_records(const lk_open_folders *in, const char *root, const char *channel)
{
    return lk_exists_in(in, lk_path_of("%s/" LK_RECORDS_NAME "/%s", root, channel).text);
}

/*
 * Maps `listed` to a path below `root`. Nothing records the root that a frame was first stored in,
 * so this infers it from the folders that exist. `manifest_below` is the path of the burst's
 * manifest relative to `root`, with a leading slash.
 */
static lk_path locate_below(const lk_open_folders *in, const char *root, const char *manifest_below,
                            const char *listed)
{
    const lk_path folder = lk_path_ancestor(listed, LK_FRAME_DEPTH);
    const lk_path parent = lk_path_ancestor(folder.text, 1);
    const lk_path channel_folder = lk_path_ancestor(listed, LK_FRAME_DEPTH - 1);
    const char *channel = basename(channel_folder.text);
    const lk_path in_default_folder = lk_path_of("%s%s", root, listed + strlen(parent.text));

    /*
     * The file was listed in a default folder of some root, such as good/. A folder that the
     * settings name would have records of its own.
     */
    if (has_records(in, parent.text, channel) && has_records(in, root, channel) &&
        !has_records(in, folder.text, "."))
        return in_default_folder;

    /*
     * Each ancestor is tried as the original root, the nearest first. It is that root if it holds
     * this very manifest, so that `root` is the original or a copy of it, or if the burst's folder
     * exists at the same place below `root`.
     */
    for (lk_path original_root = folder; strchr(original_root.text, '/');) {
        original_root = lk_path_ancestor(original_root.text, 1);
        const lk_path below_root = lk_path_of("%s%s", root, listed + strlen(original_root.text));
        if (lk_exists_in(in, lk_path_of("%s%s", original_root.text, manifest_below).text) ||
            lk_exists_in(in, lk_path_ancestor(below_root.text, 1).text))
            return below_root;
    }

    /* Either its folder lies outside the root, or it is lost and the likelier path is returned. */
    const bool moved =
        !lk_exists_in(in, folder.text) &&
        lk_exists_in(in, lk_path_ancestor(in_default_folder.text, LK_FRAME_DEPTH).text);
    return moved ? in_default_folder : lk_path_of("%s", listed);
}

lk_path lk_locate_frame(const char *manifest_path, const char *listed)
{
    const lk_path root = lk_locate_root(manifest_path);
    return locate_below(NULL, root.text, manifest_path + strlen(root.text), listed);
}

/* A crash may have left only the part file. */
static bool file_or_part_exists(const lk_layout *layout, const char *path)
{
    return lk_exists_in(&layout->opened, path) ||
           lk_exists_in(&layout->opened, lk_path_of("%s" LK_PART, path).text);
}

lk_path lk_locate(const lk_layout *layout, const char *listed)
{
    const char *good = layout->folders[LK_GOOD_FOLDER].text,
               *bad = layout->folders[LK_BAD_FOLDER].text;
    const lk_path folder = lk_path_ancestor(listed, LK_FRAME_DEPTH);
    if (lk_text_equal(folder.text, good) || lk_text_equal(folder.text, bad))
        return lk_path_of("%s", listed);

    /* The listed folder's name tells the good from the bad folder, unless that changed too. */
    const bool was_good = lk_text_equal(basename(folder.text), basename(good)),
               was_bad = lk_text_equal(basename(folder.text), basename(bad));
    const char *below = listed + strlen(folder.text);
    const lk_path likely = lk_path_of("%s%s", was_bad ? bad : good, below),
                  other = lk_path_of("%s%s", was_bad ? good : bad, below);
    if (file_or_part_exists(layout, likely.text))
        return likely;
    if (was_good == was_bad && file_or_part_exists(layout, other.text))
        return other;

    /* The file may still be in a folder that the settings used to name. */
    const lk_path manifest = lk_path_of("/%s%s.json", basename(layout->folders[LK_MANIFESTS].text),
                                        lk_path_ancestor(below, 1).text);
    const lk_path former = locate_below(&layout->opened, layout->root.text, manifest.text, listed);
    return file_or_part_exists(layout, former.text) ? former : likely;
}

bool lk_locate_frames(const lk_layout *layout, lk_manifest *manifest, lk_error *error)
{
    for (int i = 0; i < manifest->frame_count; i++) {
        lk_manifest_frame *frame = &manifest->frames[i];
        if (!frame->path)
            continue;
        const lk_path path = lk_locate(layout, frame->path);
        if (strcmp(path.text, frame->path) != 0 &&
            !lk_manifest_set_string(manifest, &frame->path, path.text))
            return lk_fail_memory(error);
    }
    return true;
}
