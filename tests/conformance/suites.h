/*
 * The conformance suites. Each runs its cases on every back end through backends_run_case. With
 * `quick`, it leaves out the slow cases. Only the main thread may run them.
 */
#pragma once

#include <stdbool.h>

/* These are in metric/suites.c. */
void gradient_suite(bool quick);
void spectral_ratio_suite(bool quick);
void mfgs_suite(bool quick);
void clarity_suite(bool quick);
void frame_stats_suite(bool quick);

/* This is in rice.c. */
void rice_suite(bool quick);

/* Each of these is in the file of its name in post/. */
void noise_suite(bool quick);
void wavelet_suite(bool quick);
void perona_malik_suite(bool quick);
void ksvd_suite(bool quick);
void detail_restorer_suite(bool quick);
void sensor_suite(bool quick);
void stack_suite(bool quick);
void reconstruct_suite(bool quick);
