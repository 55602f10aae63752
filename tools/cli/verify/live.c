#include "tools/cli/verify/live.h"

#include <string.h>

#include "tools/cli/verify/locate.h"

bool lk_is_condemned(const char *path)
{
    const lk_path folder = lk_path_above(path, 1);
    return lk_ends_with(folder.text, "~age") || lk_ends_with(folder.text, "~space");
}

bool lk_is_being_deleted(const char *frame)
{
    const lk_path folder = lk_path_above(frame, 1);
    return lk_exists(lk_path_of("%s~age", folder.text).text) ||
           lk_exists(lk_path_of("%s~space", folder.text).text);
}

bool lk_is_in_journal(const char *stem)
{
    const char *name = basename(stem);
    const int id_length = (int)strcspn(name, "~");
    const lk_path entry = lk_path_of("%s/.luckyd/%s/journal/%.*s", lk_locate_root(stem).text,
                                     basename(lk_path_above(stem, 2).text), id_length, name);
    return id_length > 0 && lk_exists(entry.text);
}
