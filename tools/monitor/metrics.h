/* The daemon's figures in Prometheus's text format. */
#pragma once

#include <jansson.h>

/* From lk_state_overview. Free it. NULL if out of memory. */
char *lk_metrics_text(const json_t *overview);
