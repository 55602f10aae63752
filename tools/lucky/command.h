/* A subcommand of `lucky`, and its command line. */
#pragma once

#include "daemon/device/device.h"

enum { LK_EXIT_USAGE = 2 };

typedef struct lk_option {
    const char *name;
    const char *value; /* what the help calls it; NULL for a flag */
    const char *help;
} lk_option;

typedef struct lk_given {
    const char *name, *value;
} lk_given;

typedef struct lk_args {
    lk_given *options; /* in the order given */
    int option_count;
    char **operands;
    int operand_count;
} lk_args;

typedef struct lk_command {
    const char *name, *operands, *summary;
    const char *details;               /* further lines for --help, or NULL */
    const lk_option *options;          /* ends with one that has no name */
    int least_operands, most_operands; /* the most is -1 for any number */
    int (*run)(const lk_args *args);   /* returns the exit status */
} lk_command;

extern const lk_command lk_bench_command, lk_control_command, lk_denoise_command, lk_keygen_command,
    lk_monitor_command, lk_rank_command, lk_select_command, lk_send_command, lk_simulate_command,
    lk_status_command, lk_verify_command, lk_watch_command;

/* Parses the words from the command's name on, and runs it or prints its help. */
int lk_command_run(const lk_command *command, int argc, char **argv);

/* The last value given, "" for a flag, or NULL. */
const char *lk_args_get(const lk_args *args, const char *name);

/* These leave the value as it is if the option is absent. They log what is wrong with it. */
bool lk_args_int(const lk_args *args, const char *name, int low, int high, int *value);
bool lk_args_real(const lk_args *args, const char *name, double low, double high, double *value);
bool lk_args_shape(const lk_args *args, const char *name, lk_shape *shape);

/* clang-format off */
#define LK_BYTE_ORDER_OPTION {"byte-order", "ORDER", "of 16-bit SER files: auto (default), little or big"}
#define LK_SETTINGS_OPTIONS                                                                       \
    {"config", "FILE", "start from the top-level settings of this file"},                         \
    {"backend", "NAME", "auto, cuda or cpu"},                                                     \
    {"metric", "NAME", "clarity (default), gradient, spectral_ratio or mfgs"},                                             \
    {"keep", "SHARE", "the share of each burst to keep, such as 0.7"},                            \
    {"frames", "N", "frames in a burst; 0 makes each sequence one burst"},                        \
    LK_BYTE_ORDER_OPTION,                                                                         \
    {"set", "NAME=VALUE", "any setting, as `luckyd --settings` lists them; may be repeated"}
/* clang-format on */

/* The settings that those options and --out give, or NULL with the reason logged. */
lk_settings *lk_args_settings(const lk_args *args);
void lk_args_settings_free(lk_settings *settings);

/* As lk_device_open, by the settings, and logs which back end `auto` took. */
bool lk_open_device(lk_device *device, const lk_settings *settings, lk_device_prepare *prepare,
                    void *context, lk_error *error);
