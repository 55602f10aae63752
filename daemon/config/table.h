/*
 * The table that declares every setting. The parser, `--set`, reloading, manifests and the manual
 * all read it, so a new setting needs only a member in settings.h and a row in table.c. The table
 * is constant, and any thread may read it.
 */
#pragma once

#include <libconfig.h>

#include "daemon/config/settings.h"

enum { LK_SETTING_NAME_SIZE = 128 };

/* Where a setting may stand in the file. The values are bits, so that they can be combined. */
typedef enum lk_scope {
    LK_GLOBAL = 1,  /* only at the top; stored in `lk_settings` */
    LK_SHARED = 2,  /* at the top for every channel, or in one; stored in `lk_channel_settings` */
    LK_CHANNEL = 4, /* only in a channel; stored in `lk_channel_settings` */
} lk_scope;

/* How a setting of a running daemon can be changed. Each method also allows those before it. */
typedef enum lk_change_method {
    LK_BY_RESTART,
    LK_BY_RELOAD,
    LK_BY_CONTROL,
    LK_CHANGE_METHODS
} lk_change_method;

typedef struct lk_setting lk_setting;

/* A kind of value, such as an integer or an endpoint. types.c defines them. */
typedef struct lk_setting_type {
    /*
     * Stores `value` at `to`. Returns false if it is not allowed, and may then leave `to` invalid.
     */
    bool (*read)(const lk_setting *setting, const config_setting_t *value, void *to);
    /* The words after "must be" in an error. The setting's choices or range are appended. */
    const char *allowed;
    /* Converts a stored value for manifests. Only types in `lk_channel_params` need it. */
    json_t *(*to_json)(const lk_setting *setting, const void *from);
    bool is_text; /* the value is a string, which `--set` accepts without quotes */
} lk_setting_type;

struct lk_setting {
    const char *name; /* "keep", or "output.root" for a member of a group */
    lk_scope scope;
    size_t offset, size; /* of its member, in the struct that `scope` names */
    lk_change_method changed_by;
    const lk_setting_type *type;
    const char *default_text; /* as it would be written in the file; NULL leaves zeros */
    const char *help;
    double low, high;           /* the inclusive range of a number */
    const char *const *choices; /* the allowed names, ending with NULL */
};

/* The last row has a NULL `name`. */
extern const lk_setting lk_setting_table[];

extern const lk_setting_type lk_type_bool, lk_type_switch, lk_type_choice, lk_type_int,
    lk_type_fraction, lk_type_id, lk_type_folder, lk_type_endpoint, lk_type_ring, lk_type_region,
    lk_type_image, lk_type_shapes, lk_type_real, lk_type_networks, lk_type_keys, lk_type_key_file,
    lk_type_stages, lk_type_card_names;

/* Returns the setting called `name`, or NULL. */
const lk_setting *lk_setting_find(const char *name);
/* Returns the first setting of the group called `name`, or NULL. */
const lk_setting *lk_setting_find_group(const char *name);

/*
 * Returns false, with an error for a `name` that no setting of `scopes` has. The error says where
 * the setting belongs, suggests a similar name, or lists the allowed names.
 */
bool lk_setting_fail_unknown(const char *name, int scopes, lk_error *error);

/*
 * Stores `value` in `settings` or in `channel`, according to the setting's scope. If the value is
 * refused, the error says what is allowed, and the member may be left invalid.
 */
bool lk_setting_store(const lk_setting *setting, const config_setting_t *value,
                      lk_settings *settings, lk_channel_settings *channel, lk_error *error);

/* Appends to `text` a description of the values that the setting allows. */
void lk_setting_describe(const lk_setting *setting, char *text, size_t size);
