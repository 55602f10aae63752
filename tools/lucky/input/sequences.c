#include "tools/lucky/input/sequences.h"

#include <stdlib.h>

#include "kernels/base/common.h"

/* Fewer frames than this cannot be compared well, so shorter runs are gathered where they recur. */
enum { LEAST_RUN = 3 };

/* Of one group. A run is a stretch of consecutive files that are all of it. */
typedef struct tally {
    int files, runs;
    int next; /* the nearest of its files among those that come later; 0 for none */
} tally;

/* For each file of a group that comes in short runs, the next one: no sequence ends before that. */
static void find_reaches(const int *groups, int count, tally *tallies, int *reaches)
{
    for (int i = count - 1; i >= 0; i--) {
        tally *own = &tallies[groups[i]];
        if (own->files < LEAST_RUN * own->runs && own->next - i <= LK_LONGEST_CYCLE)
            reaches[i] = own->next;
        own->next = i;
    }
}

static void mark_starts(const int *groups, int count, tally *tallies, int *reaches, bool *starts)
{
    for (int i = 0; i < count; i++) {
        tallies[groups[i]].files++;
        tallies[groups[i]].runs += i == 0 || groups[i] != groups[i - 1];
    }
    find_reaches(groups, count, tallies, reaches);
    for (int i = 1, reach = 0; i < count; i++) {
        reach = LK_MAX(reach, reaches[i - 1]);
        const tally *own = &tallies[groups[i]], *before = &tallies[groups[i - 1]];
        const bool is_sweep = own->files == own->runs && before->files == before->runs;
        starts[i] = own != before && reach < i && !is_sweep; /* a sweep has one file a step */
    }
}

bool lk_sequences_cut(const lk_setup *setups, int count, const lk_card_names *names, bool *starts)
{
    starts[0] = true;
    int *groups = calloc(count, sizeof *groups), *reaches = calloc(count, sizeof *reaches);
    const int group_count = groups && reaches ? lk_setups_group(setups, count, names, groups) : 0;
    tally *tallies = group_count ? calloc(group_count, sizeof *tallies) : NULL;
    const bool ok = tallies != NULL;
    if (ok)
        mark_starts(groups, count, tallies, reaches, starts);
    free(tallies);
    free(reaches);
    free(groups);
    return ok;
}
