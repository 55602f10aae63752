#include "daemon/pipeline/statistics.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/base/common.h"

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
