/* Gives one setting its value: from a file, its default, `--set` or the control socket. */
#include <ctype.h>
#include <stdlib.h>

#include "daemon/config/syntax.h"
#include "daemon/config/table.h"
#include "daemon/util/text.h"

static bool fail_value(const lk_setting *setting, lk_error *error)
{
    lk_error_set(error, "%s must be ", setting->name);
    lk_setting_describe(setting, error->text, sizeof error->text);
    return false;
}

bool lk_setting_store(const lk_setting *setting, const config_setting_t *value,
                      lk_settings *settings, lk_channel_settings *channel, lk_error *error)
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
        channel->params.keep_count = 0;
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
        char name[LK_SETTING_NAME_SIZE];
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
    const bool takes_names =
        setting->type == &lk_type_stages || setting->type == &lk_type_card_names;
    if ((setting->type->is_text && text[0] != '"') || is_word)
        config_setting_set_string(add_value(&config, CONFIG_TYPE_STRING), text);
    else if (takes_names && isalpha((unsigned char)text[strspn(text, "[ ")]))
        add_bare_names(add_value(&config, CONFIG_TYPE_LIST), text);
    else if (asprintf(&assignment, "value = %s", text) < 0)
        assignment = NULL;

    const bool parsed =
        (!assignment || lk_syntax_parse(&config, assignment, strlen(assignment), &line, error)) &&
        config_setting_length(config_root_setting(&config)) == 1;
    const bool ok = parsed ? lk_setting_store(setting, config_lookup(&config, "value"), settings,
                                              channel, error)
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
    const lk_setting *setting = lk_setting_find(name);
    if (!setting || setting->scope == LK_CHANNEL)
        return lk_setting_fail_unknown(name, LK_GLOBAL | LK_SHARED, error);
    return store_text(setting, value, self, &self->defaults, error);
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

bool lk_settings_steer(lk_channel_settings *channel, const char *name, const char *value,
                       lk_error *error)
{
    const lk_setting *setting = lk_setting_find(name);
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
