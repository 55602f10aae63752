#pragma once

#include <stdbool.h>

/* Each tries a metric, or the survey, on every back end. */
void gradient_trials(bool quick);
void spectral_ratio_trials(bool quick);
void mfgs_trials(bool quick);
void clarity_trials(bool quick);
void survey_trials(bool quick);
