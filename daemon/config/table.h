/*
 * The table that declares every setting. The parser, `--set`, reloading, manifests and the manual
 * all read it, so a new setting needs only a member within `lk_settings` and a row in table.c. The
 * table is constant, and any thread may read it.
 */
#pragma once

#include <libconfig.h>

#include "daemon/config/settings.h"

enum { LK_SETTING_NAME_SIZE = 128 };

/* Where a setting may appear in the file. The values are bits, so that they can be combined. */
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

/* The kinds of value. types.c reads, describes and prints each of them. */
typedef enum lk_setting_type {
    LK_TYPE_BOOL,
    LK_TYPE_SWITCH, /* one of two `choices`, stored as a bool */
    LK_TYPE_CHOICE, /* one of `choices`, stored as its index */
    LK_TYPE_INT,
    LK_TYPE_REAL,
    LK_TYPE_FRACTION,
    LK_TYPE_TIME_OF_DAY, /* "HH:MM", stored as minutes from midnight */
    LK_TYPE_ID,
    LK_TYPE_FOLDER,
    LK_TYPE_KEY_FILE,
    LK_TYPE_IMAGE, /* the path of a calibration file */
    LK_TYPE_ENDPOINT,
    LK_TYPE_RING,
    LK_TYPE_REGION,
    LK_TYPE_SHAPES,
    LK_TYPE_NETWORKS,
    LK_TYPE_KEYS,
    LK_TYPE_STAGES, /* any of `choices`, stored as a bit for each */
    LK_TYPE_CARD_NAMES,
} lk_setting_type;

typedef struct lk_setting {
    const char *name; /* "keep", or "output.root" for a member of a group */
    lk_scope scope;
    size_t offset, size; /* of its member, in the struct that `scope` names */
    lk_change_method changed_by;
    lk_setting_type type;
    const char *default_text; /* as it would be written in the file; NULL leaves zeros */
    const char *help;
    double low, high;           /* the inclusive range of a number */
    const char *unit;           /* of a number that is easily given in another; or NULL */
    const char *const *choices; /* the allowed names, ending with NULL */
} lk_setting;

/* The last row has a NULL `name`. */
extern const lk_setting lk_setting_table[];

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

/* Works like `lk_setting_store` on `text` as in the file, but a string or name needs no quotes. */
bool lk_setting_store_text(const lk_setting *setting, const char *text, lk_settings *settings,
                           lk_channel_settings *channel, lk_error *error);

/*
 * Returns a new reference to the value of the member at `from`, as manifests record it. Returns
 * NULL for types that no manifest or product needs, such as endpoints and keys.
 */
json_t *lk_setting_to_json(const lk_setting *setting, const void *from);

/* Appends to `text` a description of the values that the setting allows. */
void lk_setting_describe(const lk_setting *setting, char *text, size_t size);
