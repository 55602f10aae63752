#include "daemon/service/disks.h"

static const struct {
    /* The fill rate is averaged over at least this long, or the first burst would pass for it. */
    double min_span_s;
    /* An alarm ends only at this multiple of `warn_minutes`, because the estimate fluctuates. */
    double hysteresis;
    /* A longer time to fill is reported as null, since JSON readers may not hold it exactly. */
    double max_reported_s;
} thresholds = {.min_span_s = 20, .hysteresis = 1.25, .max_reported_s = 1e15};

static bool is_listed(const lk_disks *self, uint64_t device)
{
    for (int i = 0; i < self->count; i++)
        if (self->at[i].space.device == device)
            return true;
    return false;
}

static void sample(lk_disks *self, const lk_volume *volume, int64_t now_ns)
{
    lk_disk_space space;
    if (!lk_disk_space_of(volume->folder.text, &space) || is_listed(self, space.device))
        return;
    lk_disk *disk = &self->at[self->count++];
    if (disk->space.device != space.device)
        disk->sample_count = 0;
    disk->path = volume->folder.text;
    disk->space = space;
    disk->history[disk->sample_count++ % LK_DISK_SAMPLES] =
        (struct lk_disk_sample){now_ns, space.free_bytes};
}

void lk_disks_sample(lk_disks *self, const lk_volumes *volumes, int64_t now_ns)
{
    self->count = 0;
    for (int i = 0; i < volumes->count; i++)
        sample(self, &volumes->storage[i], now_ns);
    for (int i = 0; i < LK_PRODUCT_FOLDERS; i++)
        sample(self, &volumes->products[i], now_ns);
}

/* Extrapolates the recent loss of free space, whatever its cause. Infinite if there was none. */
static double seconds_to_full(const lk_disk *disk)
{
    const struct lk_disk_sample
        first = disk->history[LK_MAX(disk->sample_count - LK_DISK_SAMPLES, 0) % LK_DISK_SAMPLES],
        last = disk->history[(disk->sample_count - 1) % LK_DISK_SAMPLES];
    const double span_s =
        fmax((double)(last.at_ns - first.at_ns) / LK_NS_PER_S, thresholds.min_span_s);
    const double taken_bytes = (double)(first.free_bytes - last.free_bytes);
    if (last.free_bytes == 0)
        return 0;
    return taken_bytes > 0 ? (double)last.free_bytes / taken_bytes * span_s : INFINITY;
}

bool lk_disks_check(lk_disks *self, const lk_output *output, lk_error *error)
{
    const double min_s =
        60.0 * output->warn_minutes * (self->last_check_failed ? thresholds.hysteresis : 1);
    self->last_check_failed = true;
    for (const lk_disk *disk = self->at; disk < self->at + self->count; disk++) {
        const double free_mib = (double)disk->space.free_bytes / LK_MIB;
        if (disk->space.read_only)
            return lk_fail(error, "the disk of %s is read-only", disk->path);
        if (free_mib < output->min_free_mib)
            return lk_fail(error,
                           "the disk of %s has %.0f MiB free, under output.min_free_mib (%d)",
                           disk->path, floor(free_mib), output->min_free_mib);
        if (seconds_to_full(disk) < min_s)
            return lk_fail(error, "the disk of %s will be full in about %.0f minutes", disk->path,
                           seconds_to_full(disk) / 60);
    }
    self->last_check_failed = false;
    return true;
}

static json_t *seconds_to_json(double seconds)
{
    return seconds < thresholds.max_reported_s ? json_integer((json_int_t)seconds) : json_null();
}

json_t *lk_disks_to_json(const lk_disks *self)
{
    json_t *disks = json_array();
    json_int_t min_bytes = self->count ? INT64_MAX : 0;
    double min_s = INFINITY;
    for (const lk_disk *disk = self->at; disk < self->at + self->count; disk++) {
        min_bytes = LK_MIN(min_bytes, disk->space.free_bytes);
        min_s = fmin(min_s, seconds_to_full(disk));
        /* clang-format off */
        json_array_append_new(disks, json_pack("{s:s, s:I, s:I, s:o}",
            "path", disk->path,
            "free_bytes", (json_int_t)disk->space.free_bytes,
            "total_bytes", (json_int_t)disk->space.total_bytes,
            "seconds_to_full", seconds_to_json(seconds_to_full(disk))));
        /* clang-format on */
    }
    return json_pack("{s:{s:I, s:o}, s:o}", "disk", "free_bytes", min_bytes, "seconds_to_full",
                     seconds_to_json(min_s), "disks", disks);
}
