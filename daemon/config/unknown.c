/* What to say of a name that no setting has: where it belongs, or which one may be meant. */
#include <ctype.h>

#include "daemon/config/table.h"
#include "daemon/util/text.h"

/* Levenshtein's distance, ignoring case. `known` is shorter than LK_SETTING_NAME_SIZE. */
static int edits_between(const char *typed, const char *known)
{
    const int length = (int)strlen(known);
    int row[LK_SETTING_NAME_SIZE];
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (; *typed; typed++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            const int replaced = diagonal + (tolower((unsigned char)*typed) != known[j - 1]);
            diagonal = row[j];
            row[j] = LK_MIN(replaced, 1 + LK_MIN(row[j], row[j - 1]));
        }
    }
    return row[length];
}

typedef struct guess {
    char name[LK_SETTING_NAME_SIZE];
    int edits;
} guess;

/* `form` is a way to write `meant`. Leaving out its unit, as in timeout, counts as two edits. */
static void consider(guess *best, const char *typed, const char *form, const char *meant)
{
    const size_t length = strlen(typed);
    const bool lacks_unit = strncasecmp(form, typed, length) == 0 && form[length] == '_';
    const int edits = lacks_unit ? 2 : edits_between(typed, form);
    if (edits < best->edits && (size_t)edits < strlen(form)) {
        best->edits = edits;
        snprintf(best->name, sizeof best->name, "%s", meant);
    }
}

bool lk_setting_fail_unknown(const char *name, int scopes, lk_error *error)
{
    const lk_setting *elsewhere =
        lk_setting_find(name) ? lk_setting_find(name) : lk_setting_find_group(name);
    if (elsewhere && !(elsewhere->scope & scopes))
        return lk_fail(error, "%s belongs %s", name,
                       elsewhere->scope == LK_GLOBAL ? "at the top of the file" : "in a channel");

    guess best = {.edits = 3};
    char allowed[sizeof error->text] = "", last[LK_SETTING_NAME_SIZE] = "";
    if (scopes & LK_GLOBAL)
        consider(&best, name, "channels", "channels");
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++) {
        if (!(setting->scope & scopes))
            continue;
        char outer[LK_SETTING_NAME_SIZE]; /* its group, or itself */
        snprintf(outer, sizeof outer, "%.*s", (int)strcspn(setting->name, "."), setting->name);
        consider(&best, name, setting->name, setting->name);
        consider(&best, name, outer, outer);
        if (strchr(setting->name, '.'))
            consider(&best, name, setting->name + strlen(outer) + 1, setting->name);
        const bool is_sibling =
            strchr(name, '.') && strncmp(name, setting->name, strlen(outer) + 1) == 0;
        if (is_sibling || strcmp(outer, last) != 0)
            lk_append(allowed, sizeof allowed, "%s%s", *allowed ? ", " : "",
                      is_sibling ? setting->name : outer);
        memcpy(last, outer, sizeof last);
    }
    if (best.name[0])
        return lk_fail(error, "unknown setting %s; did you mean %s?", name, best.name);
    return lk_fail(error, "unknown setting %s; allowed here: %s%s", name, allowed,
                   scopes & LK_GLOBAL ? ", channels" : "");
}
