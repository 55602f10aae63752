#include "daemon/pipeline/statistics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/base/image.h"

float lk_quantile(float *values, int count, float share)
{
    for (int i = 1; i < count; i++) {
        const float value = values[i];
        int at = i;
        for (; at > 0 && values[at - 1] > value; at--)
            values[at] = values[at - 1];
        values[at] = value;
    }
    return values[LK_MIN((int)(share * (float)count), count - 1)];
}

static int compare_doubles(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

int lk_compare_numbers(double a, double b)
{
    return isnan(a) || isnan(b) ? !!isnan(a) - !!isnan(b) : (a > b) - (a < b);
}

double lk_quantile_of_doubles(double *values, int count, double share)
{
    qsort(values, count, sizeof *values, compare_doubles);
    return values[(int)(share * count)];
}

/* Returns byte `place` of an integer that falls as `key` rises. Adding 0 turns -0 into 0. */
static uint8_t sorting_byte(double key, int place)
{
    const uint64_t sign = (uint64_t)1 << 63;
    uint64_t bits;
    memcpy(&bits, &(double){key + 0.0}, sizeof bits);
    return (uint8_t)((bits & sign ? bits : ~(bits | sign)) >> 8 * place);
}

/* One pass of a radix sort. */
static void sort_by_byte(int *to, const int *from, int count, const double *keys, int place)
{
    int next[1 + UINT8_MAX + 1] = {0};
    for (int i = 0; i < count; i++)
        next[1 + sorting_byte(keys[from[i]], place)]++;
    for (int byte = 1; byte <= UINT8_MAX; byte++)
        next[byte] += next[byte - 1];
    for (int i = 0; i < count; i++)
        to[next[sorting_byte(keys[from[i]], place)]++] = from[i];
}

void lk_sort_highest_first(int *indices, int count, const double *keys)
{
    int other[LK_MAX_FRAMES];
    for (int place = 0; place < (int)sizeof *keys; place += 2) {
        sort_by_byte(other, indices, count, keys, place);
        sort_by_byte(indices, other, count, keys, place + 1);
    }
}

int lk_sample_range(int count, int max_count, int *picked)
{
    /* The range is cut into equal parts, and the golden ratio, 0.618, picks one number in each. */
    const int parts = LK_MIN(count, max_count);
    for (int i = 0; i < parts; i++) {
        const int first = i * count / parts, size = (i + 1) * count / parts - first;
        picked[i] = first + i * 618 % 1000 * size / 1000;
    }
    return parts;
}

int lk_sample_from(const int *candidates, int count, int max_count, int *picked)
{
    count = lk_sample_range(count, max_count, picked);
    for (int i = 0; i < count; i++)
        picked[i] = candidates[picked[i]];
    return count;
}
