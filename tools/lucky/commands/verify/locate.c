#include "tools/lucky/commands/verify/locate.h"

#include <string.h>

bool lk_ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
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
