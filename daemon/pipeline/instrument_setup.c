/*
 * This file tells the steps of a scan from the jitter of a measured value. No fixed tolerance can
 * do that, since one encoder's jitter may exceed the steps of another instrument's scan. But a scan
 * is orderly: it holds a value, sweeps, or repeats a cycle, while jitter reverses at random. So the
 * jitter is measured, and the values are split at the gaps that it cannot explain.
 */
#include "daemon/pipeline/instrument_setup.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/base/common.h"

/* The widest gaps between a card's values that count as jitter, as shares of the value. */
typedef struct tolerances {
    double always;
    double if_disorderly; /* This applies if the values follow no order. */
    double at_most;       /* This applies however widely the values scatter. */
} tolerances;

static const struct {
    /* A change of 2% in the exposure is one of 1% in the noise, which no ranking notices. */
    tolerances exposure;
    /* At 6500 angstroms these are 6.5, 21 and 200 mA. The narrowest tunable filters pass 20 mA. */
    tolerances wavelength;
    /* These are shares of the largest value, since an angle or an offset may be 0. */
    tolerances other_cards;
    /* No gap within jitter is wider than this many times its largest reversal. */
    double gap_per_reversal;
    /* Some cycle length fits by chance, so a real cycle must divide the jitter by this. */
    double cycle_gain;
    /* Jitter never spans this many tolerances. Values that creep so far are a slow sweep. */
    double widest_group;
    /* Wavelengths within this ratio of each other are absolute, not offsets from a line's core. */
    double widest_wavelength_ratio;
    int widening_rounds; /* The tolerance is widened at most this often, which bounds the time. */
} limits = {
    .exposure = {0.02, 0.02, 0.1},
    .wavelength = {1e-6, 3.2e-6, 3e-5},
    .other_cards = {1e-6, 0.01, 0.05},
    .gap_per_reversal = 1.5,
    .cycle_gain = 4,
    .widest_group = 16,
    .widest_wavelength_ratio = 100,
    .widening_rounds = 8,
};

/* One card of one frame. */
typedef struct item {
    int index;
    int group;          /* The frame's group according to the cards before this one. */
    lk_card_value card; /* A number is scaled so that differences are shares. */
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

/* Returns the tolerances for the card `name`, whose numbers lie from `low` to `high`. */
static const tolerances *tolerances_of(const char *name, double low, double high)
{
    if (low > 0 && (strstr(name, "XPOS") || strstr(name, "EXPTIME")))
        return &limits.exposure;
    return high < limits.widest_wavelength_ratio * low && strstr(name, "WAVE")
               ? &limits.wavelength
               : &limits.other_cards;
}

static bool differ_clearly(lk_card_value a, lk_card_value b, const char *name)
{
    if (!a.kind || !b.kind || (a.kind == b.kind && a.value == b.value))
        return false;
    const double low = fmin(a.value, b.value), high = fmax(a.value, b.value);
    return a.kind == LK_CARD_TEXT || b.kind == LK_CARD_TEXT ||
           high - low > tolerances_of(name, low, high)->at_most * fmax(high, -low);
}

bool lk_setups_differ_clearly(const lk_setup *a, const lk_setup *b, const lk_card_names *names)
{
    for (int card = 0; card < names->count; card++)
        if (differ_clearly(a->cards[card], b->cards[card], names->at[card]))
            return true;
    return false;
}

/* Returns NaN unless the card is a number. */
static double number_of(const item *self)
{
    return self->card.kind == LK_CARD_NUMBER ? self->card.value : NAN;
}

/* Returns the furthest that a number lies beyond both neighbours. Steps and sweeps give 0. */
static double largest_reversal(const item *items, int count)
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

/* Returns the largest change from one cycle to the next. It stops once that reaches `limit`. */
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

/* Returns the widest gap that the numbers' jitter could leave. `items` are in frame order. */
static double measure_jitter(const item *items, int count)
{
    const double reversal = largest_reversal(items, count);
    double change = reversal / limits.cycle_gain;
    for (int cycle = 2; cycle <= LK_MIN(count / 2, LK_MAX_CYCLE_FRAMES); cycle++)
        change = fmin(change, largest_change(items, count, cycle, change));
    return change < reversal / limits.cycle_gain ? change : limits.gap_per_reversal * reversal;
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
    /* Whole numbers, such as the slots of a wheel, are exact. */
    if (high <= low || (whole && found == &limits.other_cards))
        return (tolerances){0};
    for (item *each = items; each < items + count; each++)
        if (each->card.kind == LK_CARD_NUMBER)
            each->card.value = found == &limits.other_cards ? each->card.value / fmax(high, -low)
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

/* Returns the widest span of the numbers that has no gap beyond `tolerance`. */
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
 * than any group that they separate, so the tolerance grows only to the span of the widest group.
 */
static double choose_tolerance(const item *sorted, int count, tolerances given, double jitter)
{
    const double max_tolerance = fmax(given.always, fmin(jitter, given.at_most));
    double tolerance = fmin(max_tolerance, given.if_disorderly);
    for (int round = 0; round < limits.widening_rounds && tolerance < max_tolerance; round++)
        tolerance = fmin(max_tolerance, fmax(tolerance, widest_span(sorted, count, tolerance)));
    return tolerance;
}

/* Gives sorted numbers that differ only by jitter the value of the lowest of them. */
static void merge_numbers(item *sorted, int count, double tolerance)
{
    double lowest = NAN, before = NAN;
    for (item *each = sorted; each < sorted + count; each++) {
        const double number = number_of(each);
        if (number - before <= tolerance && number - lowest <= limits.widest_group * tolerance)
            each->card.value = lowest;
        else
            lowest = number;
        before = number;
    }
}

/* Returns the card's value in the first frame that states it, if any does. */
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

/* Splits the groups by one more card, which must vary. `items` are in the order of the frames. */
static void split_by_card(item *items, int count, const char *name, int *groups)
{
    const tolerances given = scale_numbers(items, count, name);
    const double jitter = measure_jitter(items, count);
    qsort(items, count, sizeof *items, by_card);
    merge_numbers(items, count, choose_tolerance(items, count, given, jitter));
    qsort(items, count, sizeof *items, by_index);
    carry_forward(items, count);

    /* Until the groups are numbered, each is identified by the index of its first frame. */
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
