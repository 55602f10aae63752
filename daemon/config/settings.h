/* The settings, as plain values that can be copied. table.c declares each one. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "daemon/config/access.h"
#include "daemon/config/output.h"
#include "daemon/formats/reader.h"
#include "daemon/pipeline/memory_budget.h"
#include "kernels/base/backend.h"

enum {
    LK_MAX_CHANNELS = 32,
    LK_MAX_SHAPES = 8,
    LK_ENDPOINT_SIZE = 256,
};

typedef enum lk_socket_kind { LK_ROUTER, LK_PULL, LK_SUB, LK_SOCKET_KINDS } lk_socket_kind;
extern const char *const lk_socket_names[LK_SOCKET_KINDS + 1];

typedef struct lk_shapes {
    int count;
    lk_shape at[LK_MAX_SHAPES];
} lk_shapes;

/* When bad frames are deleted. Zeroed, never. */
typedef struct lk_retention {
    double max_age_hours;
    bool reclaim;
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
    lk_channel_params params;
    lk_retention retention;
    lk_post_params post;
} lk_channel_settings;

typedef struct lk_settings {
    lk_backend_choice backend;
    char publish[LK_ENDPOINT_SIZE], control[LK_ENDPOINT_SIZE]; /* or empty */
    lk_output output;
    lk_channel_settings defaults; /* the top of the file, which is also what `lucky` goes by */
    int channel_count;
    lk_channel_settings channels[LK_MAX_CHANNELS];
} lk_settings;

/* Who reads them: only the daemon needs an output and channels, and only files take frames = 0. */
typedef enum lk_settings_use { LK_FOR_DAEMON, LK_FOR_FILES } lk_settings_use;

void lk_settings_init(lk_settings *self);

/* Replaces all of `self`. An error in the file starts with FILE:LINE:. */
bool lk_settings_load(lk_settings *self, const char *path, lk_settings_use use, lk_error *error);

/* The same from memory, with `path` only for messages. */
bool lk_settings_parse(lk_settings *self, const char *path, const char *text, size_t size,
                       lk_settings_use use, lk_error *error);

/* Sets a top-level setting. The value is written as in the file, but a string may go unquoted. */
bool lk_settings_set(lk_settings *self, const char *name, const char *value, lk_error *error);

/* The same from NAME=VALUE. */
bool lk_settings_assign(lk_settings *self, const char *assignment, lk_error *error);

/* Likewise for a running channel, and only what its control socket may set. All or nothing. */
bool lk_settings_steer(lk_channel_settings *channel, const char *name, const char *value,
                       lk_error *error);

lk_noise_params lk_check_noise_begin(lk_noise_params *noise);
bool lk_check_noise_end(lk_noise_params *noise, lk_noise_params outer, lk_error *error);

/* Whether the channel's rules can score frames of this shape. */
bool lk_settings_suit(const lk_channel_settings *channel, lk_shape shape, lk_error *error);

/* For the channel's bursts, from a socket or from files. */
lk_memory_limit lk_settings_memory(const lk_channel_settings *channel, bool has_socket);

/* How the channel's input and calibration files are read. */
lk_read_options lk_settings_read_options(const lk_channel_settings *channel);

/* The channel of that name, or NULL. */
lk_channel_settings *lk_settings_channel(lk_settings *self, const char *name);

/*
 * Takes over from `fresh` all that a running daemon can change, and trades calibrations with it.
 * Appends to `rest` the names of the other settings that differ.
 */
void lk_settings_adopt(lk_settings *self, lk_settings *fresh, char *rest, size_t size);

/* Whether a stage goes by the same settings in both. */
bool lk_settings_same_stage(const lk_post_params *a, const lk_post_params *b, lk_stage stage);

/* The settings behind these rules, named and nested as in the file. */
json_t *lk_channel_params_to_json(const lk_channel_params *params);

/* The same with the output's layout and compression: all that decides what is stored. */
json_t *lk_manifest_settings(const lk_channel_params *params, lk_packing packing);

/* Prints every setting as Markdown. */
void lk_settings_print_reference(FILE *stream);
