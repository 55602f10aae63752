/*
 * One call from the Python package into C. Python fills in an `lk_call`, and passes it through
 * ctypes to `luckyd_call` (entry.c) on a thread that does not hold the GIL. Calls share no state,
 * so any number may run at once. ../luckyd/_library.py mirrors the structure.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/config/settings.h"

/* Which exception a failure becomes. */
typedef enum lk_exception { LK_VALUE_ERROR, LK_RUNTIME_ERROR, LK_OS_ERROR } lk_exception;

typedef struct lk_call {
    /* The request. A member that the function does not need is NULL. */
    const char *function;
    const char *arguments; /* a JSON object */
    const char *path;      /* of an archive */
    const char *config;    /* the path of a settings file */
    const char *settings;  /* in the file's syntax; they override those of `config` */
    const lk_array *arrays[LK_ROLE_MASK + 1]; /* by `lk_image_role` */
    atomic_bool is_cancelled;                 /* Python may set it while the call runs. */

    /* The answer. Python gives `reply` and `pixels` to `luckyd_free`, even after a failure. */
    char *reply;            /* JSON with `log`, and `result` or `error`; NULL if out of memory */
    lk_exception exception; /* A function keeps it up to date as it goes from step to step. */
    void *pixels;           /* `count` frames of `format`, or NULL */
    lk_format format;
    int count;
} lk_call;

/* Something that Python can call. It returns a new `result`, or NULL on failure. */
typedef json_t *lk_call_function(lk_call *call, const json_t *arguments, lk_error *error);

/* Fails if the call was cancelled. */
bool lk_call_may_go_on(const lk_call *self, lk_error *error);

/* Allocates `pixels`, and leaves them uninitialised. */
bool lk_call_allocate(lk_call *self, lk_format format, int count, lk_error *error);
void *lk_call_frame(const lk_call *self, int number);

/* Returns the call's settings without their calibration, or NULL. The caller frees them. */
lk_settings *lk_call_settings(const lk_call *self, lk_error *error);

/* Returns `json`, and sets `error` if that is NULL for lack of memory. */
json_t *lk_call_result(json_t *json, lk_error *error);
