#include "tools/lucky/sparkline.h"

#include <langinfo.h>
#include <locale.h>
#include <math.h>

#include "daemon/util/text.h"

enum { MOST_MARKS = 32, LEVELS = 8 };

/* By level, and then the one for no score. */
static const char *const blocks[LEVELS + 1] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█", "·"};
static const char *const plain[LEVELS + 1] = {"_", ".", ":", "-", "=", "+", "*", "#", "?"};

static bool user_has_utf8(void)
{
    locale_t locale = newlocale(LC_CTYPE_MASK, "", (locale_t)0);
    const bool has = locale && strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0;
    if (locale)
        freelocale(locale);
    return has;
}

/* NaN if none of them has one. */
static double mean_score(const json_t *frames, size_t from, size_t to)
{
    double sum = 0;
    int count = 0;
    for (size_t i = from; i < to; i++) {
        const json_t *score = json_object_get(json_array_get(frames, i), "score");
        sum += json_number_value(score);
        count += json_is_number(score);
    }
    return count ? sum / count : NAN;
}

void lk_append_sparkline(char *text, size_t size, const json_t *frames)
{
    const size_t length = json_array_size(frames), count = LK_MIN(length, MOST_MARKS);
    double means[MOST_MARKS], low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        means[i] = mean_score(frames, i * length / count, (i + 1) * length / count);
        low = fmin(low, means[i]);
        high = fmax(high, means[i]);
    }
    const char *const *marks = user_has_utf8() ? blocks : plain;
    for (size_t i = 0; i < count; i++) {
        const double height = high > low ? (means[i] - low) / (high - low) : 0.5;
        const int level = isfinite(means[i]) ? (int)fmin(height * LEVELS, LEVELS - 1) : LEVELS;
        lk_append(text, size, "%s", marks[level]);
    }
}
