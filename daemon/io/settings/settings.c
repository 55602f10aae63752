/* From a libconfig tree to checked settings. */
#include "daemon/io/settings/settings.h"

#include <ctype.h>
#include <stdlib.h>

#include "daemon/io/settings/check.h"
#include "daemon/io/settings/syntax.h"
#include "daemon/io/settings/table.h"
#include "daemon/io/text.h"

enum { MOST_FILE_BYTES = 256 * 1024, NAME_SIZE = 128 };

/* One level of the file: its top, or a channel. */
typedef struct reader {
    lk_settings *settings;
    lk_channel_settings *channel;
    int scopes;
    int *line; /* of the error */
    lk_error *error;
} reader;

static bool blame(const reader *self, const config_setting_t *value)
{
    *self->line = LK_MAX((int)config_setting_source_line(value), 1);
    return false;
}

static const lk_setting *find_setting(const char *name)
{
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++)
        if (strcmp(setting->name, name) == 0)
            return setting;
    return NULL;
}

static bool is_shared(const char *name)
{
    return find_setting(name) && find_setting(name)->scope == LK_SHARED;
}

/* For a member that the group lacks, the blame goes to the one that it inherits, or to itself. */
static bool blame_member(const reader *self, const config_setting_t *group, const char *name)
{
    const config_setting_t *member = config_setting_get_member(group, name);
    for (const config_setting_t *above = group;
         !member && is_shared(name) && (above = config_setting_parent(above));)
        member = config_setting_get_member(above, name);
    return blame(self, member ? member : group);
}

#define fail_at(self, value, ...) (lk_error_set((self)->error, __VA_ARGS__), blame(self, value))

/* The first setting of the group of that name, or NULL. */
static const lk_setting *find_group(const char *name)
{
    const size_t length = strlen(name);
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++)
        if (strncmp(setting->name, name, length) == 0 && setting->name[length] == '.')
            return setting;
    return NULL;
}

/* Levenshtein's distance, ignoring case. `known` is shorter than NAME_SIZE. */
static int edits_between(const char *typed, const char *known)
{
    const int length = (int)strlen(known);
    int row[NAME_SIZE];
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
    char name[NAME_SIZE];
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

static bool fail_unknown(const char *name, int scopes, lk_error *error)
{
    const lk_setting *elsewhere = find_setting(name) ? find_setting(name) : find_group(name);
    if (elsewhere && !(elsewhere->scope & scopes))
        return lk_fail(error, "%s belongs %s", name,
                       elsewhere->scope == LK_GLOBAL ? "at the top of the file" : "in a channel");

    guess best = {.edits = 3};
    char allowed[sizeof error->text] = "", last[NAME_SIZE] = "";
    if (scopes & LK_GLOBAL)
        consider(&best, name, "channels", "channels");
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++) {
        if (!(setting->scope & scopes))
            continue;
        char outer[NAME_SIZE]; /* its group, or itself */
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

static bool fail_value(const lk_setting *setting, lk_error *error)
{
    lk_error_set(error, "%s must be ", setting->name);
    lk_setting_describe(setting, error->text, sizeof error->text);
    return false;
}

static bool store(const lk_setting *setting, const config_setting_t *value, lk_settings *settings,
                  lk_channel_settings *channel, lk_error *error)
{
    char *base = setting->scope == LK_GLOBAL ? (char *)settings : (char *)channel;
    if (!setting->type->read(setting, value, base + setting->offset)) {
        fail_value(setting, error);
        if (config_setting_get_string(value) && !setting->type->is_text && setting->type->to_json &&
            setting->type != &lk_type_region)
            lk_append(error->text, sizeof error->text, "; it takes no quotes");
        return false;
    }
    if (strcmp(setting->name, "keep") == 0) /* it overrides a keep_count from further out */
        channel->rules.keep_count = 0;
    return true;
}

static config_setting_t *add_value(config_t *config, int type)
{
    return config_setting_add(config_root_setting(config), "value", type);
}

/* As in wavelet,stack or [wavelet, stack], which is what a shell leaves of a list of names. */
static void add_bare_names(config_setting_t *list, const char *text)
{
    static const char between[] = "[], ";
    while (*(text += strspn(text, between))) {
        const size_t length = strcspn(text, between);
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "%.*s", (int)length, text);
        config_setting_set_string_elem(list, -1, name);
        text += length;
    }
}

static bool store_text(const lk_setting *setting, const char *text, lk_settings *settings,
                       lk_channel_settings *channel, lk_error *error)
{
    config_t config;
    config_init(&config);
    char *assignment = NULL;
    int line;
    const bool is_word = setting->type == &lk_type_region && isalpha((unsigned char)text[0]);
    if ((setting->type->is_text && text[0] != '"') || is_word)
        config_setting_set_string(add_value(&config, CONFIG_TYPE_STRING), text);
    else if (setting->type == &lk_type_stages && isalpha((unsigned char)text[strspn(text, "[ ")]))
        add_bare_names(add_value(&config, CONFIG_TYPE_LIST), text);
    else if (asprintf(&assignment, "value = %s", text) < 0)
        assignment = NULL;

    const bool parsed =
        (!assignment || lk_syntax_parse(&config, assignment, strlen(assignment), &line, error)) &&
        config_setting_length(config_root_setting(&config)) == 1;
    const bool ok = parsed
                        ? store(setting, config_lookup(&config, "value"), settings, channel, error)
                        : fail_value(setting, error);
    free(assignment);
    config_destroy(&config);
    return ok;
}

void lk_settings_init(lk_settings *self)
{
    memset(self, 0, sizeof *self);
    lk_error error;
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++)
        if (setting->fallback)
            store_text(setting, setting->fallback, self, &self->defaults, &error);
}

bool lk_settings_set(lk_settings *self, const char *name, const char *value, lk_error *error)
{
    const lk_setting *setting = find_setting(name);
    if (!setting || setting->scope == LK_CHANNEL)
        return fail_unknown(name, LK_GLOBAL | LK_SHARED, error);
    return store_text(setting, value, self, &self->defaults, error);
}

bool lk_settings_steer(lk_channel_settings *channel, const char *name, const char *value,
                       lk_error *error)
{
    const lk_setting *setting = find_setting(name);
    if (setting && setting->changer == LK_BY_CONTROL) {
        lk_channel_settings changed = *channel; /* a value is stored before it is judged */
        if (!store_text(setting, value, NULL, &changed, error))
            return false;
        *channel = changed;
        return true;
    }

    lk_error_set(error, "%s cannot be set through the control socket; these can:", name);
    for (setting = lk_setting_table; setting->name; setting++)
        if (setting->changer == LK_BY_CONTROL)
            lk_append(error->text, sizeof error->text, " %s", setting->name);
    return false;
}

static bool read_value(const reader *self, const char *name, const config_setting_t *value)
{
    const lk_setting *setting = find_setting(name);
    const bool ok = setting && setting->scope & self->scopes
                        ? store(setting, value, self->settings, self->channel, self->error)
                        : fail_unknown(name, self->scopes, self->error);
    return ok || blame(self, value);
}

static bool read_member(const reader *self, const config_setting_t *member)
{
    const char *name = config_setting_name(member);
    const lk_setting *first = find_group(name);
    if (!first || !(first->scope & self->scopes))
        return read_value(self, name, member);
    if (!config_setting_is_group(member))
        return fail_at(self, member, "%s must be a group: %s = { %s = ...; };", name, name,
                       strchr(first->name, '.') + 1);

    for (int i = 0; i < config_setting_length(member); i++) {
        const config_setting_t *value = config_setting_get_elem(member, i);
        char dotted[NAME_SIZE];
        snprintf(dotted, sizeof dotted, "%s.%s", name, config_setting_name(value));
        if (!read_value(self, dotted, value))
            return false;
    }
    return true;
}

static bool read_level(const reader *self, const config_setting_t *group, lk_settings_use use)
{
    const config_setting_t *channels =
        self->scopes & LK_GLOBAL ? config_setting_get_member(group, "channels") : NULL;
    lk_noise_recipe *noise = &self->channel->post.noise;
    const lk_noise_recipe outer = lk_check_noise_begin(noise);
    for (int i = 0; i < config_setting_length(group); i++) {
        const config_setting_t *member = config_setting_get_elem(group, i);
        if (member != channels && !read_member(self, member))
            return false;
    }

    if (!lk_check_noise_end(noise, outer, self->error))
        return blame_member(self, group, "noise");
    const config_setting_t *count = config_setting_get_member(group, "keep_count");
    if (count && config_setting_get_member(group, "keep"))
        return fail_at(self, count, "set keep or keep_count, not both");
    const config_setting_t *curve = config_setting_get_member(group, "curve");
    if (curve && !config_setting_get_member(curve, "clients") &&
        !self->channel->access.clients.count)
        return fail_at(self, curve, "curve needs clients, the public keys that may connect");
    const config_setting_t *frames = config_setting_get_member(group, "frames");
    if (frames && use == LK_FOR_DAEMON && self->channel->rules.frames == 0)
        return fail_at(self, frames, "frames must be from 1 to %d; 0 is for files only",
                       LK_MAX_FRAMES);
    return true;
}

static bool read_channels(const reader *top, const config_setting_t *list, lk_settings_use use)
{
    lk_settings *settings = top->settings;
    const int count = config_setting_is_list(list) ? config_setting_length(list) : 0;
    if (count < 1 || count > LK_MAX_CHANNELS)
        return fail_at(top, list,
                       "channels must be a list of 1 to %d groups: "
                       "( { name = ...; endpoint = ...; } )",
                       LK_MAX_CHANNELS);

    for (int i = 0; i < count; i++) {
        const config_setting_t *group = config_setting_get_elem(list, i);
        const reader self = {settings, &settings->channels[i], LK_SHARED | LK_CHANNEL, top->line,
                             top->error};
        if (!config_setting_is_group(group))
            return fail_at(top, group, "each of channels must be a group: { name = ...; }");
        *self.channel = settings->defaults;
        if (!read_level(&self, group, use))
            return false;
        if (!config_setting_get_member(group, "bind"))
            self.channel->bind = self.channel->socket != LK_SUB;
        const char *culprit;
        if (use == LK_FOR_DAEMON && !lk_check_channel(settings, self.channel, &culprit, top->error))
            return blame_member(top, group, culprit);
    }
    settings->channel_count = count;
    for (int i = 0; i < count; i++)
        if (!lk_check_leader(settings, &settings->channels[i], top->error))
            return blame_member(top, config_setting_get_elem(list, i), "follow");
    return true;
}

static bool read_top(const reader *self, const config_setting_t *root, lk_settings_use use)
{
    const config_setting_t *channels = config_setting_get_member(root, "channels");
    const char *culprit;
    return read_level(self, root, use) && (!channels || read_channels(self, channels, use)) &&
           (lk_check_top(self->settings, use, &culprit, self->error) ||
            blame_member(self, root, culprit));
}

bool lk_settings_parse(lk_settings *self, const char *path, const char *text, size_t size,
                       lk_settings_use use, lk_error *error)
{
    lk_settings_init(self);
    int line;
    const reader top = {self, &self->defaults, LK_GLOBAL | LK_SHARED, &line, error};
    config_t config;
    config_init(&config);
    const bool ok = lk_syntax_parse(&config, text, size, &line, error) &&
                    read_top(&top, config_root_setting(&config), use);
    config_destroy(&config);
    return ok || lk_fail_prefix(error, "%s:%d", path, line);
}

bool lk_settings_load(lk_settings *self, const char *path, lk_settings_use use, lk_error *error)
{
    char *text = malloc(MOST_FILE_BYTES + 1);
    FILE *file = text ? fopen(path, "re") : NULL;
    const size_t size = file ? fread(text, 1, MOST_FILE_BYTES + 1, file) : 0;
    bool ok;
    if (!file || ferror(file))
        ok = lk_fail_errno(error, "%s: cannot read the settings", path);
    else if (size > MOST_FILE_BYTES)
        ok = lk_fail(error, "%s:1: a settings file may hold at most 256 KiB", path);
    else
        ok = lk_settings_parse(self, path, text, size, use, error);
    if (file)
        fclose(file);
    free(text);
    return ok;
}

bool lk_settings_assign(lk_settings *self, const char *assignment, lk_error *error)
{
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return lk_fail(error, "a setting is given as NAME=VALUE");
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(assignment, " ="), assignment);
    return lk_settings_set(self, name, equals + 1 + strspn(equals + 1, " "), error);
}
