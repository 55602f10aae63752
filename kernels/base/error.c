#include "kernels/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

LK_PRINTF(3, 0)
static void set(lk_error *self, const char *cause, const char *format, va_list args)
{
    lk_error head; /* the arguments may point into self */
    vsnprintf(head.text, sizeof head.text, format, args);
    snprintf(self->text, sizeof self->text, "%s%s%s", head.text, *cause ? ": " : "", cause);
}

void lk_error_set(lk_error *self, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    set(self, "", format, args);
    va_end(args);
}

void lk_error_set_errno(lk_error *self, const char *format, ...)
{
    const int code = errno;
    char buffer[128];
    va_list args;
    va_start(args, format);
    set(self, strerror_r(code, buffer, sizeof buffer), format, args);
    va_end(args);
    errno = code;
}

void lk_error_prefix(lk_error *self, const char *format, ...)
{
    const lk_error cause = *self;
    va_list args;
    va_start(args, format);
    set(self, cause.text, format, args);
    va_end(args);
}

void *lk_alloc_zeroed(size_t bytes, lk_error *error)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        lk_error_set(error, "out of memory");
    return memory;
}
