#pragma once

#include <stdbool.h>

/* Tries every metric, and the survey, on every back end. */
void metrics_trials(bool quick);
