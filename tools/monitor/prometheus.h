/* Formats the daemon's figures as Prometheus metrics. Any thread may call this. */
#pragma once

#include <jansson.h>

/* `overview` is from `lk_monitor_overview`. The caller frees the text; NULL if out of memory. */
char *lk_prometheus_text(const json_t *overview);
