/*
 * Sets settings by name, for their defaults, `--set` and the control socket, and suggests the right
 * name for an unknown one. settings.h and table.h declare these functions.
 */
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "daemon/config/table.h"
#include "daemon/util/text.h"

/* Returns the Levenshtein distance, ignoring case. `known` fits in `LK_SETTING_NAME_SIZE`. */
static int edit_distance(const char *typed, const char *known)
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

/* A name is suggested only if it is at most this many edits from the one that was typed. */
enum { MAX_EDITS = 2 };

typedef struct suggestion {
    char name[LK_SETTING_NAME_SIZE];
    int edits;
} suggestion;

/*
 * Makes `meant` the `best` suggestion if `typed` is closer to `form`, which is one way to write it.
 * A name that lacks only its unit, as timeout for timeout_ms, is just close enough.
 */
static void consider_name(suggestion *best, const char *typed, const char *form, const char *meant)
{
    const size_t length = strlen(typed);
    const bool lacks_unit = strncasecmp(form, typed, length) == 0 && form[length] == '_';
    const int edits = lacks_unit ? MAX_EDITS : edit_distance(typed, form);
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

    suggestion best = {.edits = MAX_EDITS + 1};
    char allowed[sizeof error->text] = "", last[LK_SETTING_NAME_SIZE] = "";
    if (scopes & LK_GLOBAL)
        consider_name(&best, name, "channels", "channels");
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++) {
        if (!(setting->scope & scopes))
            continue;
        char outer[LK_SETTING_NAME_SIZE]; /* the name of its group, or else its own */
        snprintf(outer, sizeof outer, "%.*s", (int)strcspn(setting->name, "."), setting->name);
        consider_name(&best, name, setting->name, setting->name);
        consider_name(&best, name, outer, outer);
        if (strchr(setting->name, '.'))
            consider_name(&best, name, setting->name + strlen(outer) + 1, setting->name);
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

void lk_settings_init(lk_settings *self)
{
    memset(self, 0, sizeof *self);
    lk_error error;
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++)
        if (setting->default_text)
            lk_setting_store_text(setting, setting->default_text, self, &self->defaults, &error);
}

bool lk_settings_set(lk_settings *self, const char *name, const char *value, lk_error *error)
{
    const lk_setting *setting = lk_setting_find(name);
    if (!setting || setting->scope == LK_CHANNEL)
        return lk_setting_fail_unknown(name, LK_GLOBAL | LK_SHARED, error);
    return lk_setting_store_text(setting, value, self, &self->defaults, error);
}

static const json_t *recorded_value(const json_t *recorded, const char *name)
{
    const char *dot = strchr(name, '.');
    return dot ? json_object_get(json_object_getn(recorded, name, dot - name), dot + 1)
               : json_object_get(recorded, name);
}

/* JSON writes a setting's value as the file does. An empty list stands for a setting not given. */
bool lk_settings_from_manifest(lk_settings *self, const json_t *recorded, lk_error *error)
{
    lk_settings_init(self);
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++) {
        const json_t *value = recorded_value(recorded, setting->name);
        if (!value || (json_is_array(value) && !json_array_size(value) && !setting->default_text))
            continue;
        char *text = json_dumps(value, JSON_ENCODE_ANY);
        const bool ok = text ? lk_setting_store_text(setting, text, self, &self->defaults, error)
                             : lk_fail_memory(error);
        free(text);
        if (!ok)
            return lk_fail_prefix(error, "its manifest's settings");
    }
    return true;
}

bool lk_settings_assign(lk_settings *self, const char *assignment, lk_error *error)
{
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return lk_fail(error, "a setting is given as NAME=VALUE");
    char name[LK_SETTING_NAME_SIZE];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(assignment, " ="), assignment);
    return lk_settings_set(self, name, equals + 1 + strspn(equals + 1, " "), error);
}

bool lk_settings_set_by_control(lk_channel_settings *channel, const char *name, const char *value,
                                lk_error *error)
{
    const lk_setting *setting = lk_setting_find(name);
    if (setting && setting->changed_by == LK_BY_CONTROL) {
        lk_channel_settings changed = *channel; /* A refused value may be half stored. */
        if (!lk_setting_store_text(setting, value, NULL, &changed, error))
            return false;
        *channel = changed;
        return true;
    }

    lk_error_set(error, "%s cannot be set through the control socket; these can:", name);
    for (setting = lk_setting_table; setting->name; setting++)
        if (setting->changed_by == LK_BY_CONTROL)
            lk_append(error->text, sizeof error->text, " %s", setting->name);
    return false;
}
