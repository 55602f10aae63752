#include "daemon/service/disks.h"

/* Or the first burst after the start would pass for the steady rate. */
static const double shortest_span_s = 20;

/* An alarm ends only with this much more time than raised it, since the estimate wavers. */
static const double all_clear_margin = 1.25;

static bool is_listed(const lk_disks *self, uint64_t device)
{
    for (int i = 0; i < self->count; i++)
        if (self->at[i].space.device == device)
            return true;
    return false;
}

static void sample(lk_disks *self, const lk_volume *place, int64_t now_ns)
{
    lk_space space;
    if (!lk_space_of(place->folder.text, &space) || is_listed(self, space.device))
        return;
    lk_disk *disk = &self->at[self->count++];
    if (disk->space.device != space.device)
        disk->samples = 0;
    disk->path = place->folder.text;
    disk->space = space;
    disk->history[disk->samples++ % LK_DISK_SAMPLES] =
        (struct lk_disk_sample){now_ns, space.free_bytes};
}

void lk_disks_sample(lk_disks *self, const lk_volumes *site, int64_t now_ns)
{
    self->count = 0;
    for (int i = 0; i < site->count; i++)
        sample(self, &site->places[i], now_ns);
    sample(self, &site->denoised, now_ns);
    sample(self, &site->stacked, now_ns);
}

/* By whatever fills it, be it us or not. Infinite if nothing does. */
static double seconds_to_full(const lk_disk *disk)
{
    const struct lk_disk_sample
        first = disk->history[LK_MAX(disk->samples - LK_DISK_SAMPLES, 0) % LK_DISK_SAMPLES],
        last = disk->history[(disk->samples - 1) % LK_DISK_SAMPLES];
    const double span_s = fmax((double)(last.at_ns - first.at_ns) / LK_NS_PER_S, shortest_span_s);
    const double taken_bytes = (double)(first.free_bytes - last.free_bytes);
    if (last.free_bytes == 0)
        return 0;
    return taken_bytes > 0 ? (double)last.free_bytes / taken_bytes * span_s : INFINITY;
}

bool lk_disks_check(lk_disks *self, const lk_output *output, lk_error *error)
{
    const double least_s = 60.0 * output->warn_minutes * (self->was_short ? all_clear_margin : 1);
    self->was_short = true;
    for (const lk_disk *disk = self->at; disk < self->at + self->count; disk++) {
        const double free_mib = (double)disk->space.free_bytes / LK_MIB;
        if (disk->space.read_only)
            return lk_fail(error, "the disk of %s is read-only", disk->path);
        if (free_mib < output->min_free_mib)
            return lk_fail(error,
                           "the disk of %s has %.0f MiB free, under output.min_free_mib (%d)",
                           disk->path, floor(free_mib), output->min_free_mib);
        if (seconds_to_full(disk) < least_s)
            return lk_fail(error, "the disk of %s will be full in about %.0f minutes", disk->path,
                           seconds_to_full(disk) / 60);
    }
    self->was_short = false;
    return true;
}

static json_t *seconds_to_json(double seconds)
{
    return seconds < 1e15 ? json_integer((json_int_t)seconds) : json_null();
}

json_t *lk_disks_to_json(const lk_disks *self)
{
    json_t *disks = json_array();
    json_int_t least_bytes = self->count ? INT64_MAX : 0;
    double least_s = INFINITY;
    for (const lk_disk *disk = self->at; disk < self->at + self->count; disk++) {
        least_bytes = LK_MIN(least_bytes, disk->space.free_bytes);
        least_s = fmin(least_s, seconds_to_full(disk));
        /* clang-format off */
        json_array_append_new(disks, json_pack("{s:s, s:I, s:I, s:o}",
            "path", disk->path,
            "free_bytes", (json_int_t)disk->space.free_bytes,
            "total_bytes", (json_int_t)disk->space.total_bytes,
            "seconds_to_full", seconds_to_json(seconds_to_full(disk))));
        /* clang-format on */
    }
    return json_pack("{s:{s:I, s:o}, s:o}", "disk", "free_bytes", least_bytes, "seconds_to_full",
                     seconds_to_json(least_s), "disks", disks);
}
