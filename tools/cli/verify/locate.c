#include "tools/cli/verify/locate.h"

#include <string.h>

bool lk_ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

lk_path lk_path_above(const char *path, int steps)
{
    lk_path above = lk_path_of("%s", path);
    for (char *slash; steps > 0 && (slash = strrchr(above.text, '/')); steps--)
        *slash = '\0';
    return above;
}

lk_path lk_manifest_stem(const char *manifest)
{
    lk_path stem = lk_path_of("%s", manifest);
    if (lk_ends_with(stem.text, LK_PART))
        *strrchr(stem.text, '.') = '\0';
    if (lk_ends_with(stem.text, ".json"))
        *strrchr(stem.text, '.') = '\0';
    char *dot = strrchr(stem.text, '.');
    if (dot && dot[1] == 'r' && dot[2] && !dot[2 + strspn(dot + 2, "0123456789")])
        *dot = '\0';
    return stem;
}

lk_path lk_locate_root(const char *manifest)
{
    return lk_path_above(manifest, LK_MANIFEST_STEPS + 1);
}

/*
 * Nothing records the first root, so each folder above the frame's is tried as that, the nearest
 * first. It is the one if it holds this very manifest (we are there, or in a copy, which must not
 * pass on its original's files), or if the burst's folder has the same place below our root.
 */
lk_path lk_locate_frame(const char *manifest, const char *listed)
{
    const lk_path root = lk_locate_root(manifest), folder = lk_path_above(listed, LK_FRAME_STEPS);
    const char *manifest_below = manifest + strlen(root.text);
    for (lk_path first = folder; strchr(first.text, '/');) {
        first = lk_path_above(first.text, 1);
        const lk_path here = lk_path_of("%s%s", root.text, listed + strlen(first.text));
        if (lk_exists(lk_path_of("%s%s", first.text, manifest_below).text) ||
            lk_exists(lk_path_above(here.text, 1).text))
            return here;
    }

    /* Either its folder lies outside the root, or it is lost; then name the likelier place. */
    const lk_path here =
        lk_path_of("%s%s", root.text, listed + strlen(lk_path_above(folder.text, 1).text));
    const bool moved =
        !lk_exists(folder.text) && lk_exists(lk_path_above(here.text, LK_FRAME_STEPS).text);
    return moved ? here : lk_path_of("%s", listed);
}
