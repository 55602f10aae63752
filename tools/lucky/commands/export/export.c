/*
 * `lucky export`: writes an archive's good frames, stacks or reconstructions in the formats that
 * other programs read. This file chooses the bursts. Runs on the main thread.
 */
#include <stdlib.h>

#include "tools/lucky/commands/export/day.h"
#include "tools/lucky/display.h"

typedef enum content { FRAMES, STACKED, RECONSTRUCTED } content;

static const char *const content_names[] = {"frames", "stacked", "reconstructed", NULL};
static const char *const format_names[] = {"fits", "ser", "tiff", "png", NULL};
static const char *const suffixes[] = {".fits", ".ser", ".tiff", ".png"};

typedef struct request {
    content what;
    lk_stage stage; /* unless `what` is FRAMES */
    lk_kind kind;
    int best; /* 0 for all */
    lk_export_day day;
} request;

static bool has_product(const request *self, const lk_stored_burst *burst)
{
    for (int group = burst->group_count ? 0 : LK_NO_GROUP; group < burst->group_count; group++)
        if (lk_exists(lk_export_product_path(&self->day, burst, self->stage, group).text))
            return true;
    return false;
}

/* Keeps the bursts that have something to export. Fails if there are none. */
static bool keep_exportable(const request *self, lk_archive_input *archive)
{
    static const char *const lacks[] = {"no good frame", "no stack", "no reconstruction"};
    size_t kept = 0, of_kind = 0;
    for (size_t i = 0; i < archive->count; i++) {
        const lk_stored_burst *burst = archive->at[i].stored;
        if (burst->kind != self->kind)
            continue;
        of_kind++;
        if (self->what == FRAMES ? burst->counts.of[LK_GOOD] + burst->counts.of[LK_UNRANKED] > 0
                                 : has_product(self, burst))
            archive->at[kept++] = archive->at[i];
    }
    archive->count = kept;
    if (of_kind == 0)
        return !archive->failed &&
               lk_fail_logged("the archive has no %s burst", lk_kind_names[self->kind]);
    if (kept < of_kind)
        lk_log(kept ? LK_WARNING : LK_ERROR, "%zu of %zu bursts have %s%s%s%s", of_kind - kept,
               of_kind, lacks[self->what],
               self->what == FRAMES ? "" : "; `lucky select --set post=",
               self->what == FRAMES ? "" : lk_stage_names[self->stage],
               self->what == FRAMES ? "" : "` makes them");
    return kept > 0;
}

static int by_channel_day_and_time(const void *left, const void *right)
{
    const lk_stored_burst *a = ((const lk_archive_burst *)left)->stored,
                          *b = ((const lk_archive_burst *)right)->stored;
    int order = strcmp(a->channel, b->channel);
    order = order ? order : strcmp(a->address.day, b->address.day);
    return order ? order : a < b ? -1 : a > b; /* Their list is in time order. */
}

/* A follower is judged by its leader, so that both cameras give the same moments. */
static int by_channel_and_merit(const void *left, const void *right)
{
    const lk_archive_burst *one = left, *other = right;
    const lk_stored_burst *a = one->leader ? one->leader : one->stored,
                          *b = other->leader ? other->leader : other->stored;
    int order = strcmp(one->stored->channel, other->stored->channel);
    order = order ? order : (a == one->stored) - (b == other->stored);
    order = order ? order : lk_stored_bursts_best_first(a, b);
    return order ? order : by_channel_day_and_time(left, right);
}

static void keep_best(lk_archive_input *archive, int best)
{
    size_t kept = 0;
    const char *channel = NULL;
    int place = 0;
    qsort(archive->at, archive->count, sizeof *archive->at, by_channel_and_merit);
    for (size_t i = 0; i < archive->count; i++) {
        place = lk_text_equal(channel, archive->at[i].stored->channel) ? place + 1 : 0;
        channel = archive->at[i].stored->channel;
        if (place < best)
            archive->at[kept++] = archive->at[i];
    }
    archive->count = kept;
}

static bool share_day(const lk_stored_burst *a, const lk_stored_burst *b)
{
    return strcmp(a->channel, b->channel) == 0 && strcmp(a->address.day, b->address.day) == 0;
}

static bool export_days(request *self, lk_archive_input *archive)
{
    lk_export_day *day = &self->day;
    bool ok = true;
    qsort(archive->at, archive->count, sizeof *archive->at, by_channel_day_and_time);
    for (size_t first = 0; first < archive->count; first += day->count) {
        day->bursts = &archive->at[first];
        day->count = 1;
        while (first + day->count < archive->count &&
               share_day(day->bursts->stored, day->bursts[day->count].stored))
            day->count++;
        ok &= self->what == FRAMES ? lk_export_frames(day) : lk_export_products(day, self->stage);
    }
    return ok;
}

/* On failure it logs the reason. */
static bool read_request(const lk_args *args, request *self)
{
    const int what = lk_name_find(content_names, lk_args_get(args, "what")),
              format = lk_name_find(format_names, lk_args_get(args, "format"));
    if (what < 0)
        return lk_fail_logged("--what must be frames, stacked or reconstructed");
    if (format < 0)
        return lk_fail_logged("--format must be fits, ser, tiff or png");
    *self = (request){what, what == STACKED ? LK_STACK : LK_RECONSTRUCT, LK_SCIENCE,
                      .day = {lk_args_get(args, "out"), format, suffixes[format],
                              .calibrated = lk_args_get(args, "calibrated") != NULL}};
    return (self->day.out || lk_fail_logged("say where the files go, with --out DIR")) &&
           lk_args_int(args, "best", 1, INT32_MAX, &self->best) &&
           lk_args_kind(args, LK_OTHER, &self->kind) && lk_args_check_filter(args);
}

static int run(const lk_args *args)
{
    static lk_settings given; /* Unlike `lk_args_settings`, this keeps the file's output folders. */
    request self;
    lk_error error;
    if (!read_request(args, &self) || !lk_args_settings(args))
        return LK_EXIT_USAGE;
    lk_settings_init(&given);
    if (!lk_apply_config(&given, "", &error) || !lk_args_apply_options(args, &given, &error) ||
        !lk_check_outside_archives(self.day.out, args, &error))
        return lk_usage_error(error.text);
    self.day.output = &given.output;
    if (!(self.day.settings = lk_stored_settings_new(args)))
        return lk_exit_status(lk_fail_memory(&error), &error);

    lk_archive_input archive;
    lk_archive_input_open(&archive, args->operands, args->operand_count, args, &given);
    bool ok = keep_exportable(&self, &archive);
    if (ok && self.best)
        keep_best(&archive, self.best);
    ok = ok && export_days(&self, &archive) && !archive.failed;
    lk_hide_progress();
    lk_archive_input_close(&archive);
    lk_stored_settings_free(self.day.settings);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const lk_command lk_export_command = {
    .name = "export",
    .operands = "ARCHIVE... --what WHAT --format FORMAT --out DIR",
    .summary = "Write an archive's good frames, stacks or reconstructions for other programs",
    .details = LK_ARCHIVE_HELP
    " The files go to DIR/CHANNEL/DAY/, and none is overwritten.\n\n"
    "Frames become a FITS cube or a SER file for each burst, or a TIFF or PNG file each.\n"
    "Stacks and reconstructions become a file each, or with ser one aligned movie a day.\n"
    "TIFF and PNG have 16 bits. A day's pictures share one linear scale, which clips nothing.",
    .options =
        (const lk_option[]){
            {"what", "WHAT", "frames, stacked or reconstructed"},
            {"format", "FORMAT", "fits, ser, tiff or png"},
            {"out", "DIR", "the folder to write to"},
            LK_ARCHIVE_OPTIONS,
            {"best", "N", "take only each channel's N bursts with the best seeing"},
            {"kind", "KIND", "take bursts of this kind: science (default), dark, flat or other"},
            {"calibrated", NULL, "apply the dark, flat and mask that each burst was ranked with"},
            LK_CONFIG_OPTION,
            LK_SET_OPTION,
            {0},
        },
    .min_operands = 1,
    .max_operands = -1,
    .run = run,
};
