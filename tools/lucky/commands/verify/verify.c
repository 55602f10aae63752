/*
 * `lucky verify` checks an archive in three passes. It reads every manifest to find each burst's
 * latest revision, checks the files that those revisions list, and then searches the archive's
 * folders for files that no manifest lists. It changes nothing, and a daemon may be running.
 */
#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "daemon/archive/stored_calibration.h"
#include "daemon/protocol/event.h"
#include "daemon/util/text.h"
#include "tools/lucky/command.h"
#include "tools/lucky/commands/verify/file_checks.h"
#include "tools/lucky/commands/verify/paths.h"
#include "tools/lucky/display.h"
#include "tools/lucky/input/archive_input.h"

/* The JSON objects are hash tables, keyed by path, that keep their order of insertion. */
typedef struct verifier {
    bool json;   /* the option --json */
    lk_path top; /* the folder of manifests that is checked, or one burst's stem */
    bool is_one_burst;
    json_t *latest;              /* for each burst, [revision, path] of its highest revision */
    json_t *folders;             /* the folders to search for unlisted files; see `plan_search` */
    json_t *seen;                /* the real paths of the files that are accounted for */
    const char *manifest_folder; /* whose manifests list the files of the folder being searched */
    lk_manifest_cache cache;
    int64_t manifests, bursts, files, products, deleted, recovered, problems;
} verifier;

typedef enum finding { NOTE, PROBLEM } finding;
typedef void visitor(verifier *self, const char *path);

static void report(verifier *self, finding kind, const char *path, const char *reason)
{
    self->problems += kind == PROBLEM;
    if (self->json) {
        json_t *event = lk_event_new(kind == PROBLEM ? "problem" : "note", NULL);
        json_object_set_new(event, "path", lk_json_text(path));
        json_object_set_new(event, "reason", lk_json_text(reason));
        lk_show_json(event);
        json_decref(event);
        return;
    }
    lk_hide_progress();
    lk_print_text(stdout, path);
    fputs(kind == PROBLEM ? ": " : ": note: ", stdout);
    lk_print_text(stdout, reason);
    putchar('\n');
}

/* `path` need not be UTF-8. A failure counts as a problem, since a file could go unchecked. */
static void insert(verifier *self, json_t *set, const char *path, json_t *value)
{
    if (json_object_set_new_nocheck(set, path, value) != 0)
        report(self, PROBLEM, path, "out of memory");
}

static lk_path real_path(const char *path)
{
    lk_path real;
    return realpath(path, real.text) ? real : lk_path_of("%s", path);
}

/* Marks a file as accounted for. Returns false if it was already. */
static bool mark_seen(verifier *self, const char *path)
{
    const lk_path real = real_path(path);
    if (json_object_get(self->seen, real.text))
        return false;
    insert(self, self->seen, real.text, json_true());
    return true;
}

/* Whether a revision of the burst's manifest has been written since the manifests were read. */
static bool has_new_manifest(const verifier *self, const char *stem)
{
    for (int revision = 1;; revision++) {
        const lk_path path = lk_manifest_revision_path(stem, revision);
        if (!lk_exists(path.text))
            return false;
        if (!json_object_get(self->seen, real_path(path.text).text))
            return true;
    }
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Calls `visit` for each regular file below `folder`, in order of name, except in .luckyd. */
static void walk(verifier *self, const char *folder, visitor *visit)
{
    FTS *tree = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL, by_name);
    for (FTSENT *at; tree && (errno = 0, at = fts_read(tree));) {
        if (at->fts_errno == ENOENT && at->fts_info != FTS_SLNONE)
            continue; /* A daemon has just renamed or deleted it. */
        if (at->fts_info == FTS_D && lk_text_equal(at->fts_name, LK_RECORDS_NAME))
            fts_set(tree, at, FTS_SKIP);
        else if (at->fts_info == FTS_DNR || at->fts_info == FTS_NS || at->fts_info == FTS_ERR)
            report(self, PROBLEM, at->fts_path, strerror(at->fts_errno));
        else if (at->fts_info == FTS_F)
            visit(self, at->fts_path);
        else if (at->fts_info != FTS_D && at->fts_info != FTS_DP && mark_seen(self, at->fts_path))
            report(self, PROBLEM, at->fts_path, "it is not a regular file");
    }
    if (errno)
        report(self, PROBLEM, folder, strerror(errno));
    if (tree)
        fts_close(tree);
}

/* The journal is checked before the manifest, since a burst leaves it only once that exists. */
static void check_unlisted(verifier *self, const char *path, const char *stem)
{
    if (!mark_seen(self, path))
        return;
    if (lk_is_in_deleting_folder(path))
        report(self, NOTE, path, "it is being deleted");
    else if (lk_is_in_journal(stem))
        report(self, NOTE, path, "it is being written, or awaits recovery after a crash");
    else if (!has_new_manifest(self, stem) && lk_exists(path))
        report(self, PROBLEM, path,
               lk_ends_with(path, LK_PART) ? "it was never finished" : "no manifest lists it");
}

static void check_product(verifier *self, const char *path)
{
    lk_error error;
    if (!mark_seen(self, path))
        return;
    self->products += !lk_ends_with(path, LK_PART);
    if (lk_ends_with(path, LK_PART))
        report(self, NOTE, path, "it is being written, or goes at the next start");
    else if (!lk_verify_product(path, self->manifest_folder, &self->cache, &error))
        report(self, PROBLEM, path, error.text);
}

static void visit_output_file(verifier *self, const char *path)
{
    if (lk_is_product(path, self->manifest_folder)) {
        check_product(self, path);
        return;
    }
    const size_t above = strlen(lk_path_ancestor(path, LK_FRAME_DEPTH).text);
    check_unlisted(
        self, path,
        lk_path_ancestor(lk_path_of("%s%s", self->manifest_folder, path + above).text, 1).text);
}

static void visit_recovered(verifier *self, const char *path)
{
    if (!mark_seen(self, path))
        return;
    self->recovered++;
    report(self, NOTE, path, "it was recovered after a crash");
}

/* Revision 2 of burst x and revision 1 of burst x.r2 have one file name, so the contents decide. */
static void visit_manifest(verifier *self, const char *path)
{
    if (lk_ends_with(path, ".json" LK_PART))
        check_unlisted(self, path, lk_manifest_stem(path).text);
    if (!lk_ends_with(path, ".json"))
        return;
    lk_error error;
    lk_show_progress("manifests read", ++self->manifests, 0);
    mark_seen(self, path);
    lk_manifest *manifest = lk_manifest_read(path, &error);
    if (!manifest) {
        report(self, PROBLEM, path, error.text);
        return;
    }
    const lk_path burst =
        lk_path_of("%s/%s/%s", lk_path_ancestor(path, 1).text, manifest->channel, manifest->name);
    const json_int_t revision = manifest->revision;
    const json_t *highest = json_array_get(json_object_get(self->latest, burst.text), 0);
    if (!highest || revision > json_integer_value(highest))
        insert(self, self->latest, burst.text,
               json_pack("[I, o]", revision, json_string_nocheck(path)));
    else if (revision == json_integer_value(highest))
        report(self, PROBLEM, path, "another manifest has the same burst and revision");
    lk_manifest_unref(manifest);
}

/* `manifest_folder` should list the files in `folder`. It is NULL for recovered/. */
static void plan_search(verifier *self, const char *folder, const char *manifest_folder)
{
    insert(self, self->folders, folder,
           manifest_folder ? json_string_nocheck(manifest_folder) : json_null());
}

/* Plans the default folders beside `manifest_folder`, limited to any CHANNEL/DAY that was given. */
static void plan_default_folders(verifier *self, const char *manifest_folder)
{
    const lk_path root = lk_path_ancestor(manifest_folder, 1);
    const char *scope = self->top.text + LK_MIN(strlen(manifest_folder), strlen(self->top.text));
    plan_search(self, lk_path_of("%s/good%s", root.text, scope).text, manifest_folder);
    plan_search(self, lk_path_of("%s/bad%s", root.text, scope).text, manifest_folder);
    plan_search(self, lk_path_of("%s/denoised%s", root.text, scope).text, manifest_folder);
    plan_search(self, lk_path_of("%s/stacked%s", root.text, scope).text, manifest_folder);
    plan_search(self, lk_path_of("%s/reconstructed%s", root.text, scope).text, manifest_folder);
    plan_search(self, lk_path_of("%s/recovered%s", root.text, scope).text, NULL);
}

/* Plans only the frame's channel, day or burst, as a folder outside the root may serve other
 * daemons. */
static void plan_frame_folder(verifier *self, const char *manifest_path, const char *frame)
{
    const bool one_day = strcmp(lk_path_ancestor(manifest_path, 1).text, self->top.text) == 0;
    const lk_path folder = lk_path_ancestor(frame, self->is_one_burst ? 1 : one_day ? 2 : 3);
    if (json_object_get(self->folders, folder.text))
        return;
    plan_search(self, folder.text, lk_path_ancestor(manifest_path, LK_MANIFEST_DEPTH).text);
    if (!lk_text_after(frame, lk_path_of("%s/", lk_locate_root(manifest_path).text).text))
        report(self, NOTE, folder.text, "these frames lie outside the archive's root");
}

/* The daemon first renames a bad folder, and then records the deletion in a new revision. */
static bool was_just_deleted(const verifier *self, const char *manifest_path,
                             const lk_manifest_frame *frame, const char *frame_path)
{
    return lk_manifest_frame_is_bad(frame) && !lk_exists(frame_path) &&
           (lk_has_deleting_folder(frame_path) ||
            has_new_manifest(self, lk_manifest_stem(manifest_path).text));
}

/* Late frames make the daemon write a burst again, which may move any of its files. */
static bool is_being_replaced(const verifier *self, const char *manifest_path,
                              const lk_manifest *manifest)
{
    const lk_path stem = lk_manifest_stem(manifest_path);
    return manifest->counts.of[LK_MISSING] > 0 &&
           (lk_is_in_journal(stem.text) || has_new_manifest(self, stem.text));
}

static void check_frame(verifier *self, const char *manifest_path, const lk_manifest *manifest,
                        const lk_manifest_frame *frame)
{
    self->deleted += frame->deleted != NULL;
    if (!frame->path || frame->path[0] != '/')
        return;
    lk_error error;
    const lk_path path = lk_locate_frame(manifest_path, frame->path);
    plan_frame_folder(self, manifest_path, path.text);
    mark_seen(self, path.text);
    const bool valid = frame->plane == LK_NO_PLANE
                           ? lk_verify_frame(path.text, manifest, frame, &error)
                           : lk_verify_cube(path.text, manifest, &error);
    if (!valid && was_just_deleted(self, manifest_path, frame, path.text)) {
        self->deleted++;
        return;
    }
    self->files++;
    if (!valid && is_being_replaced(self, manifest_path, manifest))
        report(self, NOTE, path.text, "its burst is being written again, with late frames");
    else if (!valid)
        report(self, PROBLEM, path.text, error.text);
}

/* Each copy is read once, and reported with the first burst that needs it. */
static void check_calibrations(verifier *self, const char *path, const lk_manifest *manifest)
{
    for (int i = 0; i < LK_MAX(manifest->group_count, 1); i++) {
        const lk_calibration_record *record = manifest->group_count
                                                  ? &manifest->groups[i].ranking.calibration
                                                  : &manifest->ranking.calibration;
        if (!record->digest ||
            !mark_seen(self, lk_path_of("%s:%s", manifest->channel, record->digest).text))
            continue;
        lk_layout layout;
        lk_error error;
        lk_stored_calibration_locate(&layout, path, manifest);
        lk_calibration *maps =
            lk_stored_calibration_read(&layout, record, manifest->format.shape, &error);
        if (!maps)
            report(self, PROBLEM, path, error.text);
        lk_calibration_unref(maps);
    }
}

static void check_burst(verifier *self, const char *path)
{
    lk_error error;
    lk_show_progress("bursts checked", self->bursts++, (int64_t)json_object_size(self->latest));
    lk_manifest *manifest = lk_manifest_read(path, &error);
    if (!manifest || !lk_manifest_validate(manifest, &error))
        report(self, PROBLEM, path, error.text);
    plan_default_folders(self, lk_path_ancestor(path, LK_MANIFEST_DEPTH).text);
    const char *checked_cube = NULL; /* A cube is checked as a whole, at its first frame. */
    for (int i = 0; manifest && i < manifest->frame_count; i++) {
        const lk_manifest_frame *frame = &manifest->frames[i];
        const bool in_cube = frame->plane != LK_NO_PLANE;
        if (!in_cube || !checked_cube || !lk_text_equal(checked_cube, frame->path))
            check_frame(self, path, manifest, frame);
        if (in_cube)
            checked_cube = frame->path;
    }
    if (manifest)
        check_calibrations(self, path, manifest);
    lk_manifest_unref(manifest);
}

static void show_summary(const verifier *self)
{
    const struct {
        const char *name;
        int64_t count;
    } totals[] = {{"bursts", self->bursts},
                  {"files", self->files},
                  {"deleted", self->deleted},
                  {"recovered", self->recovered},
                  {"problems", self->problems}};
    char line[256] = "";
    json_t *event = lk_event_new("verified", NULL);
    for (int i = 0; i < LK_LENGTH(totals); i++) {
        json_object_set_new(event, totals[i].name, json_integer(totals[i].count));
        lk_append(line, sizeof line, "%s%s %" PRId64, i ? ", " : "", totals[i].name,
                  totals[i].count);
    }
    json_object_set_new(event, "products", json_integer(self->products));
    if (self->products > 0)
        lk_append(line, sizeof line, ", products %" PRId64, self->products);
    lk_hide_progress();
    if (self->json)
        lk_show_json(event);
    else
        printf("%s: %s\n", self->problems ? "FAILED" : "ok", line);
    json_decref(event);
}

/* Checks the bursts whose manifests have been visited, and then their folders. */
static void check_visited(verifier *self)
{
    const char *key;
    json_t *value;
    json_object_foreach (self->latest, key, value)
        check_burst(self, json_string_value(json_array_get(value, 1)));
    json_object_foreach (self->folders, key, value) {
        self->manifest_folder = json_string_value(value);
        if (lk_exists(key))
            walk(self, key, self->manifest_folder ? visit_output_file : visit_recovered);
    }
    json_object_clear(self->latest);
    json_object_clear(self->folders);
}

static bool check_whole_folder(verifier *self, const char *given, lk_error *error)
{
    const lk_path default_folder = lk_path_of("%s/manifests", self->top.text);
    if (lk_exists(default_folder.text)) {
        self->top = default_folder;
        plan_default_folders(self, default_folder.text);
    }
    lk_find_in_root(&self->top);
    walk(self, self->top.text, visit_manifest);
    if (self->manifests == 0 && json_object_size(self->folders) == 0)
        return lk_fail(error, "%s holds no manifests", given);
    check_visited(self);
    return true;
}

static void check_one_burst(verifier *self, const lk_stored_burst *burst)
{
    const lk_path manifest_folder = lk_path_ancestor(burst->manifest_path, LK_MANIFEST_DEPTH);
    self->top = lk_path_of("%s/%s", lk_path_parent(burst->manifest_path).text, burst->address.name);
    for (int revision = 1; revision <= burst->revision; revision++) {
        const lk_path path = lk_manifest_revision_path(self->top.text, revision);
        if (lk_exists(path.text))
            visit_manifest(self, path.text);
    }
    lk_layout layout;
    const bool has_layout = lk_stored_burst_layout(burst, &layout, &(lk_error){0});
    for (lk_stage stage = LK_STACK; has_layout && stage < LK_STAGES; stage++) {
        for (int group = LK_NO_GROUP; group < burst->counts.expected; group++) {
            const lk_path path = lk_layout_product(&layout, stage, &burst->address, group);
            if (lk_exists(path.text))
                plan_search(self, path.text, manifest_folder.text);
        }
    }
    check_visited(self);
}

/* Without --day a whole channel is checked at once, so that days without a manifest count too. */
static void check_folders_of(verifier *self, const lk_stored_bursts *bursts, lk_burst_filter filter,
                             const char *given)
{
    json_t *done = json_object();
    for (size_t i = 0; i < bursts->count; i++) {
        const lk_path folder = lk_path_ancestor(bursts->at[i].manifest_path, filter.day ? 1 : 2);
        if (json_object_get(done, folder.text))
            continue;
        insert(self, done, folder.text, json_true());
        self->top = strlen(given) > strlen(folder.text) ? lk_path_of("%s", given) : folder;
        walk(self, self->top.text, visit_manifest);
        check_visited(self);
    }
    json_decref(done);
}

/* Reports the manifests that the listing could not read, unless a check has done so. */
static void report_unlisted(verifier *self, const json_t *problems)
{
    for (size_t i = 0; i < json_array_size(problems); i++) {
        const char *text = json_string_value(json_array_get(problems, i)),
                   *end = strstr(text, ": ");
        const lk_path path = lk_path_of("%.*s", (int)(end - text), text);
        if (mark_seen(self, path.text))
            report(self, PROBLEM, path.text, end + strlen(": "));
    }
}

static bool check_all(verifier *self, const lk_args *args, lk_error *error)
{
    const char *given = args->operands[0];
    const lk_burst_filter filter = {lk_args_get(args, "channel"), lk_args_get(args, "day")};
    struct stat info;
    if (!realpath(given, self->top.text) || stat(given, &info) != 0)
        return lk_fail_errno(error, "cannot read %s", given);
    self->is_one_burst = !S_ISDIR(info.st_mode);
    if (!self->is_one_burst && !filter.channel && !filter.day)
        return check_whole_folder(self, given, error);

    lk_path real = self->top;
    lk_find_in_root(&real);
    lk_stored_bursts bursts;
    const bool ok = lk_stored_bursts_list(&bursts, args->operands, 1, filter, error);
    if (self->is_one_burst && bursts.count > 0)
        check_one_burst(self, bursts.at);
    else
        check_folders_of(self, &bursts, filter, real.text);
    report_unlisted(self, bursts.problems);
    lk_stored_bursts_free(&bursts);
    return ok;
}

static int run(const lk_args *args)
{
    lk_error error;
    if (!lk_args_check_filter(args))
        return LK_EXIT_USAGE;
    verifier self = {.json = lk_args_get(args, "json") != NULL,
                     .latest = json_object(),
                     .folders = json_object(),
                     .seen = json_object()};
    const bool checked = check_all(&self, args, &error);
    if (checked)
        show_summary(&self);
    json_decref(self.latest);
    json_decref(self.folders);
    json_decref(self.seen);
    lk_manifest_unref(self.cache.manifest);
    return checked && self.problems ? EXIT_FAILURE : lk_exit_status(checked, &error);
}

const lk_command lk_verify_command = {
    .name = "verify",
    .operands = "ARCHIVE",
    .summary = "Check an archive's manifests against its files, checksums and pixels",
    .details = LK_ARCHIVE_HELP " Each problem is a line that names its file.",
    .options =
        (const lk_option[]){
            LK_ARCHIVE_OPTIONS,
            {"json", NULL, "print each problem and note, then the summary, as a line of JSON"},
            {0},
        },
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
