#include "tools/python/library/call.h"

#include <stdlib.h>

bool lk_call_may_go_on(const lk_call *self, lk_error *error)
{
    return !self->is_cancelled || lk_fail(error, "it was interrupted");
}

bool lk_call_allocate(lk_call *self, lk_format format, int count, lk_error *error)
{
    self->format = format;
    self->count = count;
    return (self->pixels = reallocarray(NULL, count, lk_format_bytes(format))) ||
           lk_fail_memory(error);
}

void *lk_call_frame(const lk_call *self, int number)
{
    return (char *)self->pixels + number * lk_format_bytes(self->format);
}

lk_settings *lk_call_settings(const lk_call *self, lk_error *error)
{
    lk_settings *settings = lk_alloc_zeroed(sizeof *settings, error);
    if (!settings)
        return NULL;
    lk_settings_init(settings);
    if ((!self->config || lk_settings_load(settings, self->config, LK_FOR_FILES, error)) &&
        (!self->settings || lk_settings_override(settings, self->settings, error)))
        return settings;
    free(settings);
    return NULL;
}

json_t *lk_call_result(json_t *json, lk_error *error)
{
    if (!json)
        lk_error_set(error, "out of memory");
    return json;
}
