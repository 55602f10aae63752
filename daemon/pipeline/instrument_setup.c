/*
 * Tells the steps of a scan from the jitter of a measured value. No fixed tolerance can: an
 * encoder's jitter may exceed the steps of another instrument's scan. But a scan is orderly. It
 * holds a value, sweeps, or goes through a cycle, while jitter turns back at random. So the jitter
 * is measured, and values are parted at the gaps between them that it cannot explain.
 */
#include "daemon/pipeline/instrument_setup.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/base/common.h"

/* The gaps between a card's values that count as jitter, as shares of the value. */
typedef struct tolerances {
    double always;
    double if_disorderly;
    double at_most; /* however widely the values scatter */
} tolerances;

/* A change of 2% in the exposure is one of 1% in the noise, which no ranking notices. */
static const tolerances of_exposure = {0.02, 0.02, 0.1};
/* At 6500 A these are 6.5, 21 and 200 mA. The narrowest tunable filters pass 20 mA. */
static const tolerances of_wavelength = {1e-6, 3.2e-6, 3e-5};
/* Shares of the largest value, since an angle or an offset may be 0. */
static const tolerances of_other_cards = {1e-6, 0.01, 0.05};

/* No gap within jitter is wider than this many times its largest turn. */
static const double gap_per_turn = 1.5;
/* Of many lengths of cycle one fits by chance, so a real one must leave this much less jitter. */
static const double cycle_gain = 4;
/* Jitter never spans this many tolerances. Values that creep so far are a slow sweep. */
static const double widest_group = 16;
/* Wavelengths within this ratio of each other are absolute, and not offsets from a line's core. */
static const double widest_wavelength_ratio = 100;

enum { WIDENING_ROUNDS = 8 };

typedef struct item {
    int index;
    int group;          /* by the cards before this one */
    lk_card_value card; /* a number is scaled, so that differences are shares */
} item;

static lk_setup copy_setup(const void *known, const lk_card_names *names)
{
    (void)names;
    return *(const lk_setup *)known;
}

lk_setup_reader lk_setup_reader_of(const lk_setup *known)
{
    return (lk_setup_reader){copy_setup, known};
}

/* For a card whose numbers lie from `low` to `high`. */
static const tolerances *tolerances_of(const char *name, double low, double high)
{
    if (low > 0 && (strstr(name, "XPOS") || strstr(name, "EXPTIME")))
        return &of_exposure;
    return high < widest_wavelength_ratio * low && strstr(name, "WAVE") ? &of_wavelength
                                                                        : &of_other_cards;
}

static bool differ_plainly(lk_card_value a, lk_card_value b, const char *name)
{
    if (!a.kind || !b.kind || (a.kind == b.kind && a.value == b.value))
        return false;
    const double low = fmin(a.value, b.value), high = fmax(a.value, b.value);
    return a.kind == LK_CARD_TEXT || b.kind == LK_CARD_TEXT ||
           high - low > tolerances_of(name, low, high)->at_most * fmax(high, -low);
}

bool lk_setups_differ_plainly(const lk_setup *a, const lk_setup *b, const lk_card_names *names)
{
    for (int card = 0; card < names->count; card++)
        if (differ_plainly(a->cards[card], b->cards[card], names->at[card]))
            return true;
    return false;
}

/* NaN if it has none. */
static double number_of(const item *self)
{
    return self->card.kind == LK_CARD_NUMBER ? self->card.value : NAN;
}

/* The furthest that a number lies beyond both of its neighbours. Steps and sweeps give 0. */
static double largest_turn(const item *items, int count)
{
    double largest = 0, before = NAN, middle = NAN;
    for (const item *each = items; each < items + count; each++) {
        const double after = number_of(each);
        if (isnan(after))
            continue;
        if (!isnan(before))
            largest =
                fmax(largest, fmax(middle - fmax(before, after), fmin(before, after) - middle));
        before = middle;
        middle = after;
    }
    return largest;
}

/* The largest change from one cycle to the next. Gives up once that reaches `limit`. */
static double largest_change(const item *items, int count, int cycle, double limit)
{
    double largest = 0;
    int pairs = 0;
    for (int i = cycle; i < count && largest < limit; i++) {
        const double change = fabs(number_of(&items[i]) - number_of(&items[i - cycle]));
        largest = fmax(largest, change);
        pairs += !isnan(change);
    }
    return 2 * pairs > cycle ? largest : limit;
}

/* The widest gap that the numbers' jitter could leave. The items are in the order of the frames. */
static double measure_jitter(const item *items, int count)
{
    const double turn = largest_turn(items, count);
    double change = turn / cycle_gain;
    for (int cycle = 2; cycle <= LK_MIN(count / 2, LK_LONGEST_CYCLE); cycle++)
        change = fmin(change, largest_change(items, count, cycle, change));
    return change < turn / cycle_gain ? change : gap_per_turn * turn;
}

/* Scales the numbers so that differences are shares, and returns the tolerances for those. */
static tolerances scale_numbers(item *items, int count, const char *name)
{
    double low = INFINITY, high = -INFINITY;
    bool whole = true;
    for (const item *each = items; each < items + count; each++) {
        low = fmin(low, number_of(each));
        high = fmax(high, number_of(each));
        whole &= each->card.value == floor(each->card.value);
    }
    const tolerances *found = tolerances_of(name, low, high);
    if (high <= low || (whole && found == &of_other_cards)) /* such as the slots of a wheel */
        return (tolerances){0};
    for (item *each = items; each < items + count; each++)
        if (each->card.kind == LK_CARD_NUMBER)
            each->card.value = found == &of_other_cards ? each->card.value / fmax(high, -low)
                                                        : log(each->card.value);
    return *found;
}

static int by_card(const void *left, const void *right)
{
    const lk_card_value a = ((const item *)left)->card, b = ((const item *)right)->card;
    return a.kind != b.kind ? (int)a.kind - (int)b.kind : (a.value > b.value) - (a.value < b.value);
}

static int by_group_and_card(const void *left, const void *right)
{
    const int difference = ((const item *)left)->group - ((const item *)right)->group;
    return difference ? difference : by_card(left, right);
}

/* The widest span of sorted numbers that has no gap beyond the tolerance. */
static double widest_span(const item *sorted, int count, double tolerance)
{
    double widest = 0;
    for (int i = 1, first = 0; i < count; i++) {
        if (number_of(&sorted[i]) - number_of(&sorted[i - 1]) <= tolerance)
            widest = fmax(widest, number_of(&sorted[i]) - number_of(&sorted[first]));
        else
            first = i;
    }
    return widest;
}

/*
 * Disorder may be jitter, or a scan that takes its steps in a random order. Those steps are wider
 * than any group that they part, so the tolerance grows only to the span of the widest group.
 */
static double choose_tolerance(const item *sorted, int count, tolerances given, double jitter)
{
    const double most = fmax(given.always, fmin(jitter, given.at_most));
    double tolerance = fmin(most, given.if_disorderly);
    for (int round = 0; round < WIDENING_ROUNDS && tolerance < most; round++)
        tolerance = fmin(most, fmax(tolerance, widest_span(sorted, count, tolerance)));
    return tolerance;
}

/* Gives sorted numbers that differ only by jitter the value of the lowest of them. */
static void merge_numbers(item *sorted, int count, double tolerance)
{
    double lowest = NAN, before = NAN;
    for (item *each = sorted; each < sorted + count; each++) {
        const double number = number_of(each);
        if (number - before <= tolerance && number - lowest <= widest_group * tolerance)
            each->card.value = lowest;
        else
            lowest = number;
        before = number;
    }
}

/* The card in the first frame that states it, if one does. */
static lk_card_value first_stated(const lk_setup *setups, int count, int card)
{
    int first = 0;
    while (first < count - 1 && !setups[first].cards[card].kind)
        first++;
    return setups[first].cards[card];
}

static bool varies(const lk_setup *setups, int count, int card)
{
    const lk_card_value first = first_stated(setups, count, card);
    for (int i = 0; i < count; i++) {
        const lk_card_value own = setups[i].cards[card];
        if (own.kind && (own.kind != first.kind || own.value != first.value))
            return true;
    }
    return false;
}

static int by_index(const void *left, const void *right)
{
    return ((const item *)left)->index - ((const item *)right)->index;
}

/* Gives an unstated card the value before it, or at the start the first that is stated. */
static void carry_forward(item *items, int count)
{
    const item *stated = items;
    while (!stated->card.kind)
        stated++;
    for (item *each = items; each < items + count; each++) {
        if (each->card.kind)
            stated = each;
        each->card = stated->card;
    }
}

/* Parts the groups by one more card, which must vary. The items are in the order of the frames. */
static void split_by_card(item *items, int count, const char *name, int *groups)
{
    const tolerances given = scale_numbers(items, count, name);
    const double jitter = measure_jitter(items, count);
    qsort(items, count, sizeof *items, by_card);
    merge_numbers(items, count, choose_tolerance(items, count, given, jitter));
    qsort(items, count, sizeof *items, by_index);
    carry_forward(items, count);

    /* Until the groups are numbered, each goes by the index of its first frame. */
    qsort(items, count, sizeof *items, by_group_and_card);
    for (int start = 0, end = 0; start < count; start = end) {
        int first = count;
        for (; end < count && by_group_and_card(&items[start], &items[end]) == 0; end++)
            first = LK_MIN(first, items[end].index);
        for (int i = start; i < end; i++)
            groups[items[i].index] = first;
    }
}

int lk_setups_group(const lk_setup *setups, int count, const lk_card_names *names, int *groups)
{
    memset(groups, 0, count * sizeof *groups);
    for (int card = 0; card < names->count; card++) {
        if (!varies(setups, count, card))
            continue;
        item *items = calloc(count, sizeof *items);
        if (!items)
            return 0;
        for (int i = 0; i < count; i++)
            items[i] = (item){i, groups[i], setups[i].cards[card]};
        split_by_card(items, count, names->at[card], groups);
        free(items);
    }
    int group_count = 0;
    for (int i = 0; i < count; i++)
        groups[i] = groups[i] == i ? group_count++ : groups[groups[i]];
    return group_count;
}
