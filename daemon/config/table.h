/* How a setting is declared. The parser, `--set`, manifests and the manual all read these. */
#pragma once

#include <libconfig.h>

#include "daemon/config/settings.h"

enum { LK_SETTING_NAME_SIZE = 128 };

typedef enum lk_scope {
    LK_GLOBAL = 1,  /* at the top only; lives in lk_settings */
    LK_SHARED = 2,  /* at the top, for every channel, or in one; lives in lk_channel_settings */
    LK_CHANNEL = 4, /* in a channel only; likewise */
} lk_scope;

/* What can change a setting in a running daemon. Each also allows those before it. */
typedef enum lk_changer { LK_BY_RESTART, LK_BY_RELOAD, LK_BY_CONTROL, LK_CHANGERS } lk_changer;

typedef struct lk_setting lk_setting;

typedef struct lk_setting_type {
    /* Stores the value, if it is an allowed one. */
    bool (*read)(const lk_setting *setting, const config_setting_t *value, void *to);
    /* What is allowed, to follow "must be"; the setting adds its choices or its range. */
    const char *allowed;
    json_t *(*to_json)(const lk_setting *setting,
                       const void *from); /* needed within lk_channel_params */
    bool is_text;
} lk_setting_type;

struct lk_setting {
    const char *name; /* with a dot after its group's */
    lk_scope scope;
    size_t offset, size;
    lk_changer changer;
    const lk_setting_type *type;
    const char *fallback; /* the default, as it would be written; NULL leaves zeros */
    const char *help;
    double low, high;
    const char *const *choices;
};

/* Ends with one that has no name. */
extern const lk_setting lk_setting_table[];

extern const lk_setting_type lk_type_bool, lk_type_switch, lk_type_choice, lk_type_int,
    lk_type_fraction, lk_type_id, lk_type_folder, lk_type_endpoint, lk_type_ring, lk_type_region,
    lk_type_image, lk_type_shapes, lk_type_real, lk_type_networks, lk_type_keys, lk_type_key_file,
    lk_type_stages, lk_type_card_names;

/* The setting of that name, and the first of the group of that name; or NULL. */
const lk_setting *lk_setting_find(const char *name);
const lk_setting *lk_setting_find_group(const char *name);

/* Fails, with the best advice for a name that no setting of those scopes has. */
bool lk_setting_fail_unknown(const char *name, int scopes, lk_error *error);

/* Into `settings` or `channel`, by its scope. A value that is refused may spoil what was there. */
bool lk_setting_store(const lk_setting *setting, const config_setting_t *value,
                      lk_settings *settings, lk_channel_settings *channel, lk_error *error);

/* Appends what the setting allows. */
void lk_setting_describe(const lk_setting *setting, char *text, size_t size);
