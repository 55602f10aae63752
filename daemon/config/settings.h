/*
 * The settings of the daemon and of `lucky`, as plain values that can be copied. table.c declares
 * each setting with its meaning, default and range. The functions keep no state, so any thread may
 * call them on settings that no other thread is changing.
 */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "daemon/config/access.h"
#include "daemon/config/output.h"
#include "daemon/device/device.h"
#include "daemon/formats/reader.h"
#include "daemon/pipeline/memory_budget.h"
#include "kernels/base/backend.h"

enum {
    LK_MAX_CHANNELS = 32,
    LK_MAX_SHAPES = 8,
    LK_ENDPOINT_SIZE = 256,
};

typedef enum lk_socket_kind { LK_ROUTER, LK_PULL, LK_SUB, LK_SOCKET_KINDS } lk_socket_kind;
/* The names are indexed by `lk_socket_kind`, and end with NULL. */
extern const char *const lk_socket_names[LK_SOCKET_KINDS + 1];

/* The setting `shapes`: frame shapes for which a channel prepares at its start. */
typedef struct lk_shapes {
    int count;
    lk_shape at[LK_MAX_SHAPES];
} lk_shapes;

/* Says when stored bad frames are deleted. All zeros means never. */
typedef struct lk_retention {
    double max_age_hours;
    bool reclaim; /* delete the oldest while their disk is low */
} lk_retention;

typedef struct lk_channel_settings {
    char name[LK_ID_SIZE];
    char endpoint[LK_ENDPOINT_SIZE];
    lk_socket_kind socket;
    bool bind;
    bool dry_run;
    lk_access access;
    int memory_mib; /* 0 if it is not set */
    int threads;
    int gpu, gpu_timeout_ms;
    lk_shapes shapes;
    lk_channel_params params; /* the settings of which each burst keeps a copy */
    lk_retention retention;
    lk_post_params post;
} lk_channel_settings;

typedef struct lk_settings {
    lk_backend_choice backend;
    char publish[LK_ENDPOINT_SIZE], control[LK_ENDPOINT_SIZE]; /* each may be empty */
    lk_output output;
    lk_channel_settings defaults; /* the top level of the file, which `lucky` uses */
    int channel_count;
    lk_channel_settings channels[LK_MAX_CHANNELS];
} lk_settings;

/*
 * Says who reads the settings. Only the daemon needs an output and channels, and only `lucky`,
 * which reads files, accepts frames = 0.
 */
typedef enum lk_settings_use { LK_FOR_DAEMON, LK_FOR_FILES } lk_settings_use;

/* Gives every setting its default. */
void lk_settings_init(lk_settings *self);

/* Replaces all of `self` by the file at `path`. An error in the file starts with "FILE:LINE:". */
bool lk_settings_load(lk_settings *self, const char *path, lk_settings_use use, lk_error *error);

/* Returns the text of a settings file, which the caller frees, and its `size`; or NULL. */
char *lk_settings_read_file(const char *path, size_t *size, lk_error *error);

/* Works like `lk_settings_load` on `size` bytes of `text`. `path` appears only in messages. */
bool lk_settings_parse(lk_settings *self, const char *path, const char *text, size_t size,
                       lk_settings_use use, lk_error *error);

/*
 * Changes the top-level settings that `text` gives in the file's syntax, and keeps the others. An
 * error names no file or line.
 */
bool lk_settings_override(lk_settings *self, const char *text, lk_error *error);

/* Sets a top-level setting. `value` is written as in the file, but a string needs no quotes. */
bool lk_settings_set(lk_settings *self, const char *name, const char *value, lk_error *error);

/* Works like `lk_settings_set` on an `assignment` of the form NAME=VALUE. */
bool lk_settings_assign(lk_settings *self, const char *assignment, lk_error *error);

/*
 * Works like `lk_settings_set` on one channel, but only for the settings that the control socket
 * may change. On failure `channel` is unchanged.
 */
bool lk_settings_set_by_control(lk_channel_settings *channel, const char *name, const char *value,
                                lk_error *error);

/*
 * `noise.sigma` and `noise.gain` exclude each other, but one level of settings (the top, a channel,
 * or all `--set` options) may make a different choice from the level that it inherits. Call
 * `lk_noise_settings_begin` before reading a level, and pass its result as `outer` to
 * `lk_noise_settings_end` afterwards, which fails if the level contradicts itself.
 */
lk_noise_params lk_noise_settings_begin(lk_noise_params *noise);
bool lk_noise_settings_end(lk_noise_params *noise, lk_noise_params outer, lk_error *error);

/* Fails if the channel's metric and region cannot score frames of this `shape`. */
bool lk_settings_check_shape(const lk_channel_settings *channel, lk_shape shape, lk_error *error);

/* Returns the memory limit for the channel's bursts. `has_socket` is false for files. */
lk_memory_limit lk_settings_memory(const lk_channel_settings *channel, bool has_socket);

/* Returns the options for reading the channel's input and calibration files. */
lk_read_options lk_settings_read_options(const lk_channel_settings *channel);

/* Calls `lk_calibration_read` for the channel's dark, flat and mask, with its read options. */
bool lk_settings_load_calibration(const lk_channel_settings *channel, lk_calibration **loaded,
                                  const char **failed_setting, lk_error *error);

/* Calls `lk_device_open` as the top-level settings say, and logs which back end `auto` chose. */
bool lk_open_device(lk_device *device, const lk_settings *settings, lk_device_prepare *prepare,
                    void *context, lk_error *error);

/* Returns the channel called `name`, or NULL. */
lk_channel_settings *lk_settings_channel(lk_settings *self, const char *name);

/*
 * Copies from `reloaded` into `self` every setting that a running daemon can change. It swaps the
 * channels' calibrations, so that the caller can drop the old ones with `reloaded`. The names of
 * other settings that differ are appended to `needs_restart`, a string in a buffer of `size` bytes.
 */
void lk_settings_apply_reload(lk_settings *self, lk_settings *reloaded, char *needs_restart,
                              size_t size);

/* Returns whether the settings that affect `stage` are equal in `a` and `b`. */
bool lk_settings_same_stage(const lk_post_params *a, const lk_post_params *b, lk_stage stage);

/* Returns a new object with the settings in `params`, named and nested as in the file. */
json_t *lk_channel_params_to_json(const lk_channel_params *params);

/*
 * Returns `lk_channel_params_to_json` plus the output's layout and compression. That is everything
 * which decides what is stored.
 */
json_t *lk_manifest_settings(const lk_channel_params *params, lk_packing packing);

/* Gives every setting the value in the result of `lk_manifest_settings`, or else its default. */
bool lk_settings_from_manifest(lk_settings *self, const json_t *recorded, lk_error *error);

/* Prints the reference tables of all settings as Markdown, for `luckyd --settings`. */
void lk_settings_print_reference(FILE *stream);
