/*
 * Logs to standard error, or in journald's format if systemd reads it. Each message is one line,
 * whatever text it carries. Any thread may log.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "kernels/base/error.h"

/* The values are syslog's priorities, which journald understands. */
typedef enum lk_log_level { LK_ERROR = 3, LK_WARNING = 4, LK_INFO = 6 } lk_log_level;

void lk_log(lk_log_level level, const char *format, ...) LK_PRINTF(2, 3);

/*
 * Gives the calling thread's `lk_log` messages to `sink` in place of standard error, until it is
 * called again with NULL. It is for a library, which must not print.
 */
typedef void lk_log_sink(void *context, lk_log_level level, const char *message);
void lk_log_redirect(lk_log_sink *sink, void *context);

/* Logs without the program's name or a level, for a message that starts FILE:LINE: for editors. */
void lk_log_unprefixed(const char *message);

/* Prints `text` with its control characters escaped, so that it cannot forge a line or a colour. */
void lk_print_text(FILE *stream, const char *text);

/*
 * Limits one kind of message to ten a minute. Initialise it with zeros. One thread at a time may
 * use it.
 */
typedef struct lk_log_limit {
    int64_t window_end_ns;   /* by `lk_clock_ns`; 0 if no minute has begun */
    int64_t logged, dropped; /* messages in this minute */
} lk_log_limit;

/* Counts one message, and returns whether the caller should log it. */
bool lk_log_allows(lk_log_limit *self, const char *channel);

/*
 * If the minute has ended by `now_ns`, logs how many messages were dropped and resets the limit.
 * `INT64_MAX` ends the minute at once.
 */
void lk_log_report_dropped(lk_log_limit *self, const char *channel, int64_t now_ns);
