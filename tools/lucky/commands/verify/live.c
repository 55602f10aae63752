#include "tools/lucky/commands/verify/live.h"

#include <string.h>

#include "daemon/archive/layout.h"
#include "daemon/util/text.h"
#include "tools/lucky/commands/verify/locate.h"

bool lk_is_condemned(const char *path)
{
    const lk_path folder = lk_path_above(path, 1);
    const char *tilde = strrchr(folder.text, '~');
    return tilde && lk_name_find(lk_cause_names, tilde + 1) >= 0;
}

bool lk_is_being_deleted(const char *frame)
{
    for (const char *const *cause = lk_cause_names; *cause; cause++)
        if (lk_exists(lk_path_of("%s~%s", lk_path_above(frame, 1).text, *cause).text))
            return true;
    return false;
}

bool lk_is_in_journal(const char *stem)
{
    const char *name = basename(stem);
    const int id_length = (int)strcspn(name, "~");
    const lk_path entry = lk_path_of("%s/.luckyd/%s/journal/%.*s", lk_locate_root(stem).text,
                                     basename(lk_path_above(stem, 2).text), id_length, name);
    return id_length > 0 && lk_exists(entry.text);
}
