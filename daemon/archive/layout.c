#include "daemon/archive/layout.h"

#include <time.h>

#include "daemon/pipeline/burst.h"
#include "daemon/util/text.h"

const char *const lk_deletion_cause_names[LK_DELETION_CAUSES + 1] = {"age", "space", NULL};

bool lk_layout_init(lk_layout *self, const lk_output *output, const char *channel, lk_error *error)
{
    self->opened.count = 0;
    self->day_starts_minute = output->day_starts_minute;
    snprintf(self->channel, sizeof self->channel, "%s", channel);
    return lk_output_resolve(output, &self->root, self->folders, self->named, error);
}

/* A day has the date on which most of it lies, which is the local date at a solar telescope. */
void lk_layout_choose_day(const lk_layout *self, const char *time, int64_t arrival_s,
                          lk_burst_address *address)
{
    enum { NOON_S = 12 * 3600, DAY_S = 24 * 3600, LAST_YEAR = 9999 };
    const int start_s = 60 * self->day_starts_minute;
    const time_t moved_s =
        (time ? lk_time_minute_s(time) : arrival_s) - start_s + (start_s > NOON_S ? DAY_S : 0);
    struct tm date;
    const int year = gmtime_r(&moved_s, &date)->tm_year + 1900;
    if (time && (!strchr(time, 'T') || year > LAST_YEAR)) /* A date alone names its day. */
        snprintf(address->day, LK_DAY_SIZE, "%.4s%.2s%.2s", time, time + 5, time + 8);
    else
        snprintf(address->day, LK_DAY_SIZE, "%04d%02d%02d", year, date.tm_mon + 1, date.tm_mday);
}

lk_path lk_layout_channel(const lk_layout *self, lk_folder folder)
{
    return lk_path_of("%s/%s", self->folders[folder].text, self->channel);
}

lk_path lk_layout_record(const lk_layout *self, const char *name)
{
    return lk_path_of("%s/%s", lk_layout_channel(self, LK_RECORDS).text, name);
}

lk_path lk_layout_burst(const lk_layout *self, lk_folder folder, const lk_burst_address *address)
{
    return lk_path_of("%s/%s/%s", lk_layout_channel(self, folder).text, address->day,
                      address->name);
}

lk_path lk_layout_manifest(const lk_layout *self, const lk_burst_address *address, int revision)
{
    const lk_path stem = lk_layout_burst(self, LK_MANIFESTS, address);
    return revision > 1 ? lk_path_of("%s.r%d.json", stem.text, revision)
                        : lk_path_of("%s.json", stem.text);
}

lk_path lk_layout_frame(const lk_layout *self, lk_folder folder, const lk_burst_address *address,
                        int index)
{
    return lk_path_of("%s/" LK_FRAME_NAME, lk_layout_burst(self, folder, address).text, index);
}

lk_path lk_layout_cube(const lk_layout *self, const lk_burst_address *address)
{
    return lk_path_of("%s/" LK_CUBE_NAME, lk_layout_burst(self, LK_GOOD_FOLDER, address).text);
}

lk_folder lk_stage_folder(lk_stage stage)
{
    return stage == LK_STACK         ? LK_STACKED
           : stage == LK_RECONSTRUCT ? LK_RECONSTRUCTED
                                     : LK_DENOISED;
}

lk_path lk_layout_product(const lk_layout *self, lk_stage stage, const lk_burst_address *address,
                          int number)
{
    const lk_path stem = lk_layout_burst(self, lk_stage_folder(stage), address);
    if (!lk_stage_combines_frames(stage))
        return lk_path_of("%s/%04d.%s.fits", stem.text, number, lk_stage_names[stage]);
    return number == LK_NO_GROUP ? lk_path_of("%s.fits", stem.text)
                                 : lk_path_of("%s" LK_GROUP_MARK "%d.fits", stem.text, number);
}

void lk_products_remove(const lk_layout *layout, lk_stage stage, const lk_burst_address *address,
                        int count)
{
    const lk_open_folders *in = &layout->opened;
    const lk_path folder = lk_path_parent(lk_layout_product(layout, stage, address, 0).text);
    if (!lk_exists_in(in, folder.text))
        return;
    for (int number = lk_stage_combines_frames(stage) ? LK_NO_GROUP : 0; number < count; number++)
        lk_unlink_in(in, lk_layout_product(layout, stage, address, number).text);
    lk_sync_folder_in(in, folder.text, &(lk_error){0});
}

lk_path lk_layout_deleting(const lk_layout *self, const lk_burst_address *address,
                           lk_deletion_cause cause)
{
    return lk_path_of("%s~%s", lk_layout_burst(self, LK_BAD_FOLDER, address).text,
                      lk_deletion_cause_names[cause]);
}

bool lk_burst_address_equal(const lk_burst_address *a, const lk_burst_address *b)
{
    return strcmp(a->day, b->day) == 0 && strcmp(a->name, b->name) == 0;
}

void lk_burst_address_set_name(lk_burst_address *self, const char *id, int generation)
{
    snprintf(self->name, sizeof self->name, "%s", id);
    if (generation > 1)
        lk_append(self->name, sizeof self->name, "~%d", generation);
}
