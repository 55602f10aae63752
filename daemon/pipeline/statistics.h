/*
 * Quantiles and evenly spread samples, for screening, tracking and calibration. The functions keep
 * no state, so any thread may call them.
 */
#pragma once

/*
 * The largest sample that is taken of a burst's frames. It keeps the cost of each screening rule
 * linear in the burst's length.
 */
enum { LK_MAX_SAMPLE = 64 };

/*
 * Sorts `values` in ascending order and returns the one that `share` of them lie below; 0.5 gives
 * the upper median. `count` must be at least 1. This is an insertion sort, which is the fastest for
 * up to about `LK_MAX_SAMPLE` values.
 */
float lk_quantile(float *values, int count, float share);

/* Compares two numbers as `qsort` needs, to put the lowest first and NaN last. */
int lk_compare_numbers(double a, double b);

/* Does what `lk_quantile` does, for any number of doubles. `share` must be less than 1. */
double lk_quantile_of_doubles(double *values, int count, double share);

/*
 * Sorts up to LK_MAX_FRAMES `indices` by descending `keys[index]`, none of which may be NaN. Equal
 * keys keep their order. For a long burst it is several times as fast as qsort.
 */
void lk_sort_highest_first(int *indices, int count, const double *keys);

/*
 * Writes up to `max_count` numbers from 0 to `count` - 1 into `picked`, in ascending order, and
 * returns how many. They are spread over the whole range but follow no period, so they cannot keep
 * hitting one phase of a periodic signal. The same arguments always give the same sample.
 */
int lk_sample_range(int count, int max_count, int *picked);

/* Copies the `candidates` that `lk_sample_range` picks into `picked`, and returns how many. */
int lk_sample_from(const int *candidates, int count, int max_count, int *picked);
