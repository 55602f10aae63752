#include "tools/lucky/commands/verify/paths.h"

#include <string.h>

#include "daemon/util/text.h"

bool lk_ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

lk_path lk_manifest_stem(const char *manifest_path)
{
    lk_path stem = lk_path_of("%s", manifest_path);
    if (lk_ends_with(stem.text, LK_PART))
        *strrchr(stem.text, '.') = '\0';
    if (lk_ends_with(stem.text, ".json"))
        *strrchr(stem.text, '.') = '\0';
    char *dot = strrchr(stem.text, '.');
    if (dot && dot[1] == 'r' && dot[2] && !dot[2 + strspn(dot + 2, "0123456789")])
        *dot = '\0';
    return stem;
}

lk_path lk_manifest_revision_path(const char *stem, int revision)
{
    return revision > 1 ? lk_path_of("%s.r%d.json", stem, revision) : lk_path_of("%s.json", stem);
}

bool lk_is_in_deleting_folder(const char *path)
{
    const lk_path folder = lk_path_ancestor(path, 1);
    const char *tilde = strrchr(folder.text, '~');
    return tilde && lk_name_find(lk_deletion_cause_names, tilde + 1) >= 0;
}

bool lk_has_deleting_folder(const char *frame_path)
{
    for (const char *const *cause = lk_deletion_cause_names; *cause; cause++)
        if (lk_exists(lk_path_of("%s~%s", lk_path_ancestor(frame_path, 1).text, *cause).text))
            return true;
    return false;
}

bool lk_is_in_journal(const char *stem)
{
    const char *name = basename(stem);
    const int id_length = (int)strcspn(name, "~");
    const lk_path entry =
        lk_path_of("%s/" LK_RECORDS_NAME "/%s/journal/%.*s", lk_locate_root(stem).text,
                   basename(lk_path_ancestor(stem, 2).text), id_length, name);
    return id_length > 0 && lk_exists(entry.text);
}
