#include "daemon/util/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/util/clock.h"

enum {
    /* An `lk_log_limit` passes enough messages to show a problem, and too few to fill a disk. */
    MESSAGES_PER_WINDOW = 10,
    WINDOW_S = 60,
    MESSAGE_SIZE = 2048, /* holds an `lk_error` with its context */
};

static _Thread_local struct {
    lk_log_sink *sink;
    void *context;
} redirection;

/* Returns the bytes of the control character that starts the UTF-8 text `at`, or 0. */
static int control_length(const unsigned char *at)
{
    if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f)
        return 2;
    if (at[0] == 0xe2 && at[1] == 0x80 && (at[2] == 0xa8 || at[2] == 0xa9))
        return 3; /* the line and paragraph separators */
    return at[0] < ' ' || at[0] == 0x7f;
}

void lk_print_text(FILE *stream, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        int length = control_length(at);
        if (length == 0)
            fputc(*at++, stream);
        for (; length > 0; length--)
            fprintf(stream, "\\x%02x", *at++);
    }
}

/* A shell that systemd started inherits JOURNAL_STREAM too, so it must match stderr itself. */
static bool writes_to_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat status;
    char own[48];
    if (!journal || fstat(STDERR_FILENO, &status) != 0)
        return false;
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(own, journal) == 0;
}

void lk_log_redirect(lk_log_sink *sink, void *context)
{
    redirection.sink = sink;
    redirection.context = context;
}

void lk_log(lk_log_level level, const char *format, ...)
{
    char message[MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    if (redirection.sink) {
        redirection.sink(redirection.context, level, message);
        return;
    }

    flockfile(stderr);
    if (writes_to_journal())
        fprintf(stderr, "<%d>", level);
    else /* On a terminal, first erase any progress line. */
        fprintf(stderr, "%s%s: ", isatty(STDERR_FILENO) ? "\r\033[K" : "",
                program_invocation_short_name);
    fputs(level == LK_ERROR ? "error: " : level == LK_WARNING ? "warning: " : "", stderr);
    lk_print_text(stderr, message);
    fputc('\n', stderr);
    funlockfile(stderr);
}

void lk_log_unprefixed(const char *message)
{
    lk_print_text(stderr, message);
    fputc('\n', stderr);
}

void lk_log_report_dropped(lk_log_limit *self, const char *channel, int64_t now_ns)
{
    if (now_ns < self->window_end_ns)
        return;
    if (self->dropped)
        lk_log(LK_WARNING, "%s: %" PRId64 " like messages were not logged", channel, self->dropped);
    *self = (lk_log_limit){0};
}

bool lk_log_allows(lk_log_limit *self, const char *channel)
{
    const int64_t now_ns = lk_clock_ns();
    lk_log_report_dropped(self, channel, now_ns);
    if (self->window_end_ns == 0)
        self->window_end_ns = now_ns + WINDOW_S * LK_NS_PER_S;
    const bool allowed = self->logged < MESSAGES_PER_WINDOW;
    ++*(allowed ? &self->logged : &self->dropped);
    return allowed;
}
