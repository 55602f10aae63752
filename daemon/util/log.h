/* Messages on standard error, one line each whatever text they carry. Any thread. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "kernels/base/error.h"

/* Numbered as syslog's, which is what the journal reads. */
typedef enum lk_level { LK_ERROR = 3, LK_WARNING = 4, LK_INFO = 6 } lk_level;

void lk_log(lk_level level, const char *format, ...) LK_PRINTF(2, 3);

/* With nothing before it, for a message that starts FILE:LINE: as editors expect. */
void lk_log_bare(const char *message);

/* Prints text with its control characters escaped, so that it cannot forge a line or a colour. */
void lk_print_text(FILE *stream, const char *text);

/* Bounds what a flood of like messages can write. Zeroed, it is ready. One thread at a time. */
typedef struct lk_log_limit {
    int64_t window_end_ns, logged, dropped;
} lk_log_limit;

/* Whether to log one more: ten a minute are. */
bool lk_log_allows(lk_log_limit *self, const char *channel);

/* If the minute is over by `now_ns`, logs how many were left out. INT64_MAX ends it. */
void lk_log_settle(lk_log_limit *self, const char *channel, int64_t now_ns);
