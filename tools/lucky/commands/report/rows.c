#include "tools/lucky/commands/report/rows.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "daemon/pipeline/statistics.h"
#include "daemon/util/text.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/thread_pool.h"
#include "tools/lucky/display.h"

static const struct {
    /* A gap exceeds both this many usual intervals between bursts, and this time. */
    double gap_intervals, min_gap_s;
    /* A manifest's date is when its burst was stored only this near the noon of its day. */
    double max_from_noon_s;
    size_t batch; /* the bursts that are read between two updates of the progress line */
} limits = {.gap_intervals = 3, .min_gap_s = 30, .max_from_noon_s = 24 * 3600, .batch = 256};

double lk_row_figure(const lk_report_row *row, lk_figure figure)
{
    const lk_stored_burst *burst = row->burst;
    const double unusable = (double)burst->counts.of[LK_INVALID] + burst->counts.of[LK_MISSING];
    const double figures[LK_FIGURES] = {
        [LK_FIGURE_R0] = burst->seeing.r0_cm,
        [LK_FIGURE_LAMBDA_OVER_R0] = burst->seeing.lambda_over_r0_px,
        [LK_FIGURE_QUALITY] = burst->quality,
        [LK_FIGURE_LIGHT] = row->observation.light_level,
        [LK_FIGURE_MOTION] = row->observation.image_motion_px,
        [LK_FIGURE_SATURATED] = 100 * row->observation.saturated_share,
        [LK_FIGURE_UNUSABLE] = 100 * unusable / burst->counts.expected,
    };
    return burst->kind == LK_SCIENCE && isfinite(figures[figure]) ? figures[figure] : NAN;
}

/* Reading one burst. Several threads do this at once, each for a row of its own. */

static bool layout_of(const lk_report *self, const lk_stored_burst *burst, lk_layout *layout)
{
    return self->output ? lk_layout_init(layout, self->output, burst->channel, &(lk_error){0})
                        : lk_stored_burst_layout(burst, layout, &(lk_error){0});
}

lk_path lk_report_product(const lk_report *self, const lk_stored_burst *burst, lk_stage stage,
                          int number)
{
    lk_layout layout;
    return layout_of(self, burst, &layout)
               ? lk_layout_product(&layout, stage, &burst->address, number)
               : lk_path_of("%s", "");
}

static int64_t folder_bytes(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return 0;
    int64_t bytes = 0;
    struct stat info;
    for (const struct dirent *item; (item = readdir(folder));)
        if (fstatat(dirfd(folder), item->d_name, &info, 0) == 0 && S_ISREG(info.st_mode))
            bytes += info.st_size;
    closedir(folder);
    return bytes;
}

static int64_t product_bytes(const lk_report *self, const lk_stored_burst *burst, int group_count)
{
    lk_layout layout;
    if (!layout_of(self, burst, &layout))
        return 0;
    int64_t bytes = folder_bytes(lk_layout_burst(&layout, LK_DENOISED, &burst->address).text);
    struct stat info;
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        for (int group = LK_NO_GROUP; lk_stage_combines_frames(stage) && group < group_count;
             group++)
            if (stat(lk_layout_product(&layout, stage, &burst->address, group).text, &info) == 0)
                bytes += info.st_size;
    return bytes;
}

static void measure_frame_files(lk_report_row *row, const lk_manifest *manifest)
{
    const char *cube = NULL; /* once it has been counted */
    for (int i = 0; i < manifest->frame_count; i++) {
        const lk_manifest_frame *frame = &manifest->frames[i];
        struct stat info;
        row->deleted += frame->deleted != NULL;
        if (!frame->path || lk_text_equal(frame->path, cube))
            continue;
        if (stat(frame->path, &info) != 0) {
            row->absent++;
            continue;
        }
        *(lk_manifest_frame_is_bad(frame) ? &row->disk.bad : &row->disk.good) += info.st_size;
        cube = frame->plane == LK_NO_PLANE ? cube : frame->path;
    }
}

/* Only the first revision was written when the burst was stored. A copy may have any date. */
static double stored_s(const lk_stored_burst *burst)
{
    const lk_path first =
        lk_path_of("%s/%s.json", lk_path_parent(burst->manifest_path).text, burst->address.name);
    char noon[LK_TIME_SIZE] = "";
    struct stat info;
    if (stat(first.text, &info) != 0 ||
        !lk_time_parse(lk_path_of("%sT1200", burst->address.day).text, noon))
        return NAN;
    const double changed_s = (double)info.st_mtim.tv_sec + 1e-9 * (double)info.st_mtim.tv_nsec;
    return fabs(changed_s - lk_time_seconds(noon)) <= limits.max_from_noon_s ? changed_s : NAN;
}

static void read_row(const lk_report *self, lk_report_row *row, const lk_stored_burst *burst)
{
    *row = (lk_report_row){.burst = burst,
                           .observation = LK_UNKNOWN_OBSERVATION,
                           .time_s = lk_time_seconds(burst->time)};
    if (isnan(row->time_s)) {
        row->time_s = stored_s(burst);
        row->is_timed_by_file = !isnan(row->time_s);
    }
    lk_error error;
    lk_manifest *manifest = lk_stored_burst_read(burst, &error);
    if (!manifest) {
        row->problem = strdup(error.text);
        return;
    }
    row->run = manifest->run ? strdup(manifest->run) : NULL;
    row->object = manifest->object ? strdup(manifest->object) : NULL;
    row->observation = manifest->observation;
    row->group_count = LK_MAX(manifest->group_count, 1);
    measure_frame_files(row, manifest);
    row->disk.products = product_bytes(self, burst, manifest->group_count);
    lk_manifest_unref(manifest);
}

typedef struct batch {
    const lk_report *report;
    size_t first;
} batch;

static void read_row_of_batch(void *context, int index, void *scratch)
{
    const batch *self = context;
    const size_t at = self->first + index;
    (void)scratch;
    read_row(self->report, &self->report->rows[at], &self->report->bursts.at[at]);
}

static bool read_rows(lk_report *self, lk_error *error)
{
    const size_t count = self->bursts.count;
    lk_thread_pool *pool = lk_thread_pool_start(lk_cpu_threads(0), error);
    if (!pool)
        return false;
    for (batch next = {self, 0}; next.first < count; next.first += limits.batch) {
        lk_show_progress("reading manifests", (int64_t)next.first, (int64_t)count);
        lk_thread_pool_parallel_for(pool, read_row_of_batch, &next,
                                    (int)LK_MIN(count - next.first, limits.batch));
    }
    lk_hide_progress();
    lk_thread_pool_stop(pool);
    return true;
}

/* Orders */

int lk_by_channel(const void *left, const void *right)
{
    return strcmp(lk_row_at(left)->burst->channel, lk_row_at(right)->burst->channel);
}

int lk_by_channel_and_day(const void *left, const void *right)
{
    const int order = lk_by_channel(left, right);
    return order
               ? order
               : strcmp(lk_row_at(left)->burst->address.day, lk_row_at(right)->burst->address.day);
}

static int as_listed(const lk_report_row *a, const lk_report_row *b)
{
    return (a > b) - (a < b);
}

static int by_channel_day_and_time(const void *left, const void *right)
{
    int order = lk_by_channel_and_day(left, right);
    order = order ? order : lk_compare_numbers(lk_row_at(left)->time_s, lk_row_at(right)->time_s);
    return order ? order : as_listed(lk_row_at(left), lk_row_at(right));
}

static bool is_candidate(const lk_report_row *row)
{
    return row->burst->kind == LK_SCIENCE && row->burst->counts.of[LK_GOOD] > 0;
}

static int best_first(const void *left, const void *right)
{
    int order = is_candidate(lk_row_at(right)) - is_candidate(lk_row_at(left));
    order = order ? order
                  : lk_stored_bursts_best_first(lk_row_at(left)->burst, lk_row_at(right)->burst);
    return order ? order : as_listed(lk_row_at(left), lk_row_at(right));
}

bool lk_rows_take_run(lk_rows *rest, lk_row_order_function *order, lk_rows *run)
{
    *run = (lk_rows){rest->at, 0};
    while (run->count < rest->count && order(run->at, run->at + run->count) == 0)
        run->count++;
    *rest = (lk_rows){rest->at + run->count, rest->count - run->count};
    return run->count > 0;
}

lk_rows lk_report_sort(const lk_report *self, lk_rows rows, lk_row_order_function *order)
{
    memcpy(self->spare_rows, rows.at, rows.count * sizeof(lk_report_row *));
    qsort(self->spare_rows, rows.count, sizeof(lk_report_row *), order);
    return (lk_rows){self->spare_rows, rows.count};
}

lk_rows lk_report_best(const lk_report *self, lk_rows rows, size_t max_count)
{
    lk_rows best = {lk_report_sort(self, rows, best_first).at, 0};
    while (best.count < LK_MIN(rows.count, max_count) && is_candidate(best.at[best.count]))
        best.count++;
    return best;
}

/* Sums */

double lk_report_median(const lk_report *self, lk_rows rows, lk_figure figure)
{
    double *values = self->spare_values;
    int count = 0;
    for (size_t i = 0; i < rows.count; i++)
        count += !isnan(values[count] = lk_row_figure(rows.at[i], figure));
    if (count == 0)
        return NAN;
    const double upper = lk_quantile_of_doubles(values, count, 0.5); /* This sorts `values`. */
    return values[(count - 1) / 2] / 2 + upper / 2;
}

lk_totals lk_totals_of(lk_rows rows)
{
    lk_totals all = {.first_s = NAN, .last_s = NAN};
    for (size_t i = 0; i < rows.count; i++) {
        const lk_report_row *row = rows.at[i];
        all.bursts[row->burst->kind]++;
        for (lk_verdict verdict = 0; verdict < LK_VERDICTS; verdict++)
            all.frames[verdict] += row->burst->counts.of[verdict];
        all.deleted += row->deleted;
        all.absent += row->absent;
        all.disk = (lk_disk_use){all.disk.good + row->disk.good, all.disk.bad + row->disk.bad,
                                 all.disk.products + row->disk.products};
        all.first_s = fmin(all.first_s, row->time_s);
        all.last_s = fmax(all.last_s, row->time_s);
        all.gaps += row->gap_s > 0;
        all.gaps_s += row->gap_s;
        all.timed_by_file += row->is_timed_by_file;
        all.untimed += isnan(row->time_s) != 0;
    }
    return all;
}

/* `day` is one channel's day in time order. The usual interval is the lower median. */
static void find_gaps(const lk_report *self, lk_rows day)
{
    double *intervals = self->spare_values, before_s = NAN;
    int count = 0;
    for (size_t i = 0; i < day.count; i++) {
        lk_report_row *row = day.at[i];
        if (row->burst->kind != LK_SCIENCE || isnan(row->time_s))
            continue;
        if (!isnan(before_s))
            row->gap_s = intervals[count++] = row->time_s - before_s;
        before_s = row->time_s;
    }
    if (count == 0)
        return;
    lk_quantile_of_doubles(intervals, count, 0.5); /* This sorts `intervals`. */
    const double longest_s =
        fmax(limits.gap_intervals * intervals[(count - 1) / 2], limits.min_gap_s);
    for (size_t i = 0; i < day.count; i++)
        if (day.at[i]->gap_s <= longest_s)
            day.at[i]->gap_s = 0;
}

bool lk_report_read(lk_report *self, lk_error *error)
{
    const size_t count = self->bursts.count;
    self->rows = calloc(count + 1, sizeof *self->rows);
    self->sorted = (lk_rows){calloc(count + 1, sizeof(lk_report_row *)), count};
    self->spare_rows = calloc(count + 1, sizeof(lk_report_row *));
    self->spare_values = calloc(count + 1, sizeof(double));
    if (!self->rows || !self->sorted.at || !self->spare_rows || !self->spare_values)
        return lk_fail_memory(error);
    if (!read_rows(self, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        self->sorted.at[i] = &self->rows[i];
        if (self->rows[i].problem)
            json_array_append_new(self->bursts.problems, lk_json_text(self->rows[i].problem));
    }
    qsort(self->sorted.at, count, sizeof(lk_report_row *), by_channel_day_and_time);
    for (lk_rows rest = self->sorted, day; lk_rows_take_run(&rest, lk_by_channel_and_day, &day);)
        find_gaps(self, day);
    return true;
}

void lk_report_free(lk_report *self)
{
    for (size_t i = 0; self->rows && i < self->bursts.count; i++) {
        free(self->rows[i].problem);
        free(self->rows[i].run);
        free(self->rows[i].object);
    }
    free(self->rows);
    free(self->sorted.at);
    free(self->spare_rows);
    free(self->spare_values);
    lk_stored_bursts_free(&self->bursts);
}
