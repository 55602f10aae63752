/* How a subcommand of `lucky` is declared and reads its command line, on the main thread. */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/util/log.h"

enum { LK_EXIT_USAGE = 2 };

/* Logs an error and evaluates to false, for `return lk_fail_logged(...)`. */
#define lk_fail_logged(...) (lk_log(LK_ERROR, __VA_ARGS__), false)

/* Logs `error` unless `ok`, and returns the exit status. */
int lk_exit_status(bool ok, const lk_error *error);

/* Logs `message`, and returns `LK_EXIT_USAGE`. */
int lk_usage_error(const char *message);

typedef struct lk_option {
    const char *name;
    const char *value; /* the value's name in the help; NULL for a flag */
    const char *help;
} lk_option;

typedef struct lk_given_option {
    const char *name, *value;
} lk_given_option;

typedef struct lk_args {
    lk_given_option *options; /* in the order given */
    int option_count;
    char **operands;
    int operand_count;
} lk_args;

typedef struct lk_command {
    const char *name, *operands, *summary;
    const char *details;             /* further lines for --help, or NULL */
    const lk_option *options;        /* the last has a NULL `name` */
    int min_operands, max_operands;  /* a maximum of -1 means any number */
    int (*run)(const lk_args *args); /* returns the exit status */
} lk_command;

/*
 * Parses `argv`, which starts with the command's name, and runs the command or prints its help.
 * Returns the exit status.
 */
int lk_command_run(const lk_command *command, int argc, char **argv);

/* Returns the last value given for option `name`: "" for a flag, or NULL if it is absent. */
const char *lk_args_get(const lk_args *args, const char *name);

/* Returns the value that the last `--set` of `setting` gives it, or NULL if there is none. */
const char *lk_args_assigned(const lk_args *args, const char *setting);

/*
 * Each of these three parses option `name`, and leaves its result unchanged if the option is
 * absent. For an invalid value it logs the reason and returns false.
 */
bool lk_args_int(const lk_args *args, const char *name, int low, int high, int *value);
bool lk_args_real(const lk_args *args, const char *name, double low, double high, double *value);
bool lk_args_shape(const lk_args *args, const char *name, lk_shape *shape);

/* Reads --kind in the same way, up to the kind `last`. */
bool lk_args_kind(const lk_args *args, lk_kind last, lk_kind *kind);

/* clang-format off */
#define LK_BYTE_ORDER_OPTION {"byte-order", "ORDER", "of 16-bit SER files: auto (default), little or big"}
#define LK_CONFIG_OPTION {"config", "FILE", "take settings from this file: its top level, and an archive's channels"}
#define LK_BACKEND_OPTION {"backend", "NAME", "auto, cuda or cpu"}
#define LK_SET_OPTION {"set", "NAME=VALUE", "any setting, as `luckyd --settings` lists them; may be repeated"}
#define LK_SETTINGS_OPTIONS                                                                       \
    LK_CONFIG_OPTION,                                                                             \
    LK_BACKEND_OPTION,                                                                            \
    {"metric", "NAME", "clarity (default), gradient, spectral_ratio or mfgs"},                    \
    {"keep", "SHARE", "the share of each burst to keep, such as 0.7"},                            \
    {"frames", "N", "frames in a burst; 0 makes each sequence one burst"},                        \
    LK_BYTE_ORDER_OPTION,                                                                         \
    LK_SET_OPTION
/* clang-format on */

/*
 * Returns the settings that `LK_SETTINGS_OPTIONS` and --out give, with their calibration loaded.
 * Call it at most once; the settings last until the command ends. On failure it logs the reason and
 * returns NULL.
 */
const lk_settings *lk_args_settings(const lk_args *args);

/*
 * These change only the settings that the user gave, and may follow `lk_args_settings`.
 * `lk_apply_config` applies the top level of --config to `settings->defaults`, and then the channel
 * named `channel`, if that file has one. `lk_args_apply_options` applies the other options.
 */
bool lk_apply_config(lk_settings *settings, const char *channel, lk_error *error);
bool lk_args_apply_options(const lk_args *args, lk_settings *settings, lk_error *error);
