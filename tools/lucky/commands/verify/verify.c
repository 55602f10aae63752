#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "daemon/archive/stored_file.h"
#include "daemon/protocol/event.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/lucky/command.h"
#include "tools/lucky/commands/verify/inspect.h"
#include "tools/lucky/commands/verify/live.h"
#include "tools/lucky/commands/verify/locate.h"
#include "tools/lucky/display.h"

typedef struct audit {
    bool json;
    lk_path top;       /* the folder of manifests that is checked */
    json_t *latest;    /* by folder and name, each burst's highest [revision, path] */
    json_t *folders;   /* by path, those to search for other files: see plan_search */
    const char *shelf; /* the folder of the manifests of the one that is being searched */
    json_t *seen;      /* by real path, the files that are accounted for */
    lk_held_manifest held;
    int64_t manifests, bursts, files, products, deleted, recovered, problems;
} audit;

typedef enum finding { NOTE, PROBLEM } finding;
typedef void visitor(audit *self, const char *path);

static void report(audit *self, finding kind, const char *path, const char *reason)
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

/* Paths need not be UTF-8. What cannot be remembered would go unchecked, so that is a problem. */
static void remember(audit *self, json_t *set, const char *path, json_t *value)
{
    if (json_object_set_new_nocheck(set, path, value) != 0)
        report(self, PROBLEM, path, "out of memory");
}

static lk_path real_path(const char *path)
{
    lk_path real;
    return realpath(path, real.text) ? real : lk_path_of("%s", path);
}

static bool is_first_sight(audit *self, const char *path)
{
    const lk_path real = real_path(path);
    if (json_object_get(self->seen, real.text))
        return false;
    remember(self, self->seen, real.text, json_true());
    return true;
}

/* Whether a revision of STEM.json has been written since the manifests were read. */
static bool has_new_manifest(const audit *self, const char *stem)
{
    lk_path path = lk_path_of("%s.json", stem);
    for (int next = 2; lk_exists(path.text); path = lk_path_of("%s.r%d.json", stem, next++))
        if (!json_object_get(self->seen, real_path(path.text).text))
            return true;
    return false;
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Visits all but the folders and the store's own records, in order. */
static void walk(audit *self, const char *folder, visitor *visit)
{
    FTS *tree = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL, by_name);
    for (FTSENT *at; tree && (errno = 0, at = fts_read(tree));) {
        if (at->fts_errno == ENOENT && at->fts_info != FTS_SLNONE)
            continue; /* a daemon has just renamed or deleted it */
        if (at->fts_info == FTS_D && lk_text_equal(at->fts_name, LK_RECORDS_NAME))
            fts_set(tree, at, FTS_SKIP);
        else if (at->fts_info == FTS_DNR || at->fts_info == FTS_NS || at->fts_info == FTS_ERR)
            report(self, PROBLEM, at->fts_path, strerror(at->fts_errno));
        else if (at->fts_info == FTS_F)
            visit(self, at->fts_path);
        else if (at->fts_info != FTS_D && at->fts_info != FTS_DP &&
                 is_first_sight(self, at->fts_path))
            report(self, PROBLEM, at->fts_path, "it is not a regular file");
    }
    if (errno)
        report(self, PROBLEM, folder, strerror(errno));
    if (tree)
        fts_close(tree);
}

/* The journal is asked first, since a burst leaves it only when its manifest is there. */
static void judge_stray(audit *self, const char *path, const char *stem)
{
    if (!is_first_sight(self, path))
        return;
    if (lk_is_condemned(path))
        report(self, NOTE, path, "it is being deleted");
    else if (lk_is_in_journal(stem))
        report(self, NOTE, path, "it is being written, or awaits recovery after a crash");
    else if (!has_new_manifest(self, stem) && lk_exists(path))
        report(self, PROBLEM, path,
               lk_ends_with(path, LK_PART) ? "it was never finished" : "no manifest lists it");
}

static void judge_product(audit *self, const char *path)
{
    lk_error error;
    if (!is_first_sight(self, path))
        return;
    self->products += !lk_ends_with(path, LK_PART);
    if (lk_ends_with(path, LK_PART))
        report(self, NOTE, path, "it is being written, or goes at the next start");
    else if (!lk_product_check(path, self->shelf, &self->held, &error))
        report(self, PROBLEM, path, error.text);
}

static void visit_stray(audit *self, const char *path)
{
    if (lk_is_product(path, self->shelf)) {
        judge_product(self, path);
        return;
    }
    const size_t above = strlen(lk_path_above(path, LK_FRAME_STEPS).text);
    judge_stray(self, path,
                lk_path_above(lk_path_of("%s%s", self->shelf, path + above).text, 1).text);
}

static void visit_recovered(audit *self, const char *path)
{
    if (!is_first_sight(self, path))
        return;
    self->recovered++;
    report(self, NOTE, path, "it was recovered after a crash");
}

/* A file's name cannot tell revision 2 of x from revision 1 of x.r2, so its contents do. */
static void visit_manifest(audit *self, const char *path)
{
    if (lk_ends_with(path, ".json" LK_PART))
        judge_stray(self, path, lk_manifest_stem(path).text);
    if (!lk_ends_with(path, ".json"))
        return;
    lk_error error;
    lk_show_progress("manifests read", ++self->manifests, 0);
    is_first_sight(self, path);
    json_t *manifest = lk_manifest_load(path, &error);
    if (!manifest) {
        report(self, PROBLEM, path, error.text);
        return;
    }
    const lk_path burst =
        lk_path_of("%s/%s/%s", lk_path_above(path, 1).text, lk_json_string_at(manifest, "channel"),
                   lk_json_string_at(manifest, "name"));
    const json_int_t revision = lk_json_integer_at(manifest, "revision");
    const json_t *rival = json_array_get(json_object_get(self->latest, burst.text), 0);
    if (!rival || revision > json_integer_value(rival))
        remember(self, self->latest, burst.text,
                 json_pack("[I, o]", revision, json_string_nocheck(path)));
    else if (revision == json_integer_value(rival))
        report(self, PROBLEM, path, "another manifest has the same burst and revision");
    json_decref(manifest);
}

/* `shelf` is the folder of the manifests that should list its files, or NULL for recovered/. */
static void plan_search(audit *self, const char *folder, const char *shelf)
{
    remember(self, self->folders, folder, shelf ? json_string_nocheck(shelf) : json_null());
}

/* The usual folders beside one of manifests, within the /CHANNEL/DAY that was asked for. */
static void plan_root(audit *self, const char *shelf)
{
    const lk_path root = lk_path_above(shelf, 1);
    const char *scope = self->top.text + LK_MIN(strlen(shelf), strlen(self->top.text));
    plan_search(self, lk_path_of("%s/good%s", root.text, scope).text, shelf);
    plan_search(self, lk_path_of("%s/bad%s", root.text, scope).text, shelf);
    plan_search(self, lk_path_of("%s/denoised%s", root.text, scope).text, shelf);
    plan_search(self, lk_path_of("%s/stacked%s", root.text, scope).text, shelf);
    plan_search(self, lk_path_of("%s/recovered%s", root.text, scope).text, NULL);
}

/* Only the frame's channel, or its day: a folder outside the root may serve other daemons too. */
static void plan_beside(audit *self, const char *manifest, const char *frame)
{
    const bool one_day = strcmp(lk_path_above(manifest, 1).text, self->top.text) == 0;
    const lk_path folder = lk_path_above(frame, one_day ? 2 : 3);
    if (json_object_get(self->folders, folder.text))
        return;
    plan_search(self, folder.text, lk_path_above(manifest, LK_MANIFEST_STEPS).text);
    const lk_path inside = lk_path_of("%s/", lk_locate_root(manifest).text);
    if (strncmp(frame, inside.text, strlen(inside.text)) != 0)
        report(self, NOTE, folder.text, "these frames lie outside the archive's root");
}

/* The daemon renames a bad folder, and then records the deletion in a new revision. */
static bool was_just_deleted(const audit *self, const char *manifest, const json_t *entry,
                             const char *frame)
{
    return lk_entry_is_bad(entry) && !lk_exists(frame) &&
           (lk_is_being_deleted(frame) || has_new_manifest(self, lk_manifest_stem(manifest).text));
}

/* Late frames have the daemon write a burst anew, which may move any of its files. */
static bool is_being_replaced(const audit *self, const char *path, const json_t *manifest)
{
    const lk_path stem = lk_manifest_stem(path);
    return lk_json_integer_at(json_object_get(manifest, "counts"), "missing") > 0 &&
           (lk_is_in_journal(stem.text) || has_new_manifest(self, stem.text));
}

static void check_frame(audit *self, const char *path, const json_t *manifest, const json_t *entry)
{
    const char *listed = lk_json_string_at(entry, "path");
    self->deleted += *lk_json_string_at(entry, "deleted") != '\0';
    if (*listed != '/')
        return;
    lk_error error;
    const lk_path frame = lk_locate_frame(path, listed);
    plan_beside(self, path, frame.text);
    is_first_sight(self, frame.text);
    const bool sound = lk_entry_plane(entry) == LK_NO_PLANE
                           ? lk_frame_check(frame.text, manifest, entry, &error)
                           : lk_cube_check(frame.text, manifest, &error);
    if (!sound && was_just_deleted(self, path, entry, frame.text)) {
        self->deleted++;
        return;
    }
    self->files++;
    if (!sound && is_being_replaced(self, path, manifest))
        report(self, NOTE, frame.text, "its burst is being written again, with late frames");
    else if (!sound)
        report(self, PROBLEM, frame.text, error.text);
}

static void check_burst(audit *self, const char *path)
{
    lk_error error;
    lk_show_progress("bursts checked", self->bursts++, (int64_t)json_object_size(self->latest));
    json_t *manifest = lk_manifest_load(path, &error);
    if (!manifest || !lk_manifest_check(manifest, &error))
        report(self, PROBLEM, path, error.text);
    plan_root(self, lk_path_above(path, LK_MANIFEST_STEPS).text);
    const json_t *frames = json_object_get(manifest, "frames");
    const char *cube = NULL; /* which is checked whole, at the first of its frames */
    for (size_t i = 0; i < json_array_size(frames); i++) {
        const json_t *entry = json_array_get(frames, i);
        const bool in_cube = lk_entry_plane(entry) != LK_NO_PLANE;
        if (!in_cube || !lk_text_equal(cube, lk_json_string_at(entry, "path")))
            check_frame(self, path, manifest, entry);
        if (in_cube)
            cube = lk_json_string_at(entry, "path");
    }
    json_decref(manifest);
}

static void show_summary(const audit *self)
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

static bool find_top(audit *self, const char *given, lk_error *error)
{
    struct stat about;
    if (!realpath(given, self->top.text) || stat(given, &about) != 0)
        return lk_fail_errno(error, "cannot read %s", given);
    const lk_path usual = lk_path_of("%s/manifests", self->top.text);
    if (lk_exists(usual.text)) {
        self->top = usual;
        plan_root(self, usual.text);
    }
    return S_ISDIR(about.st_mode) || lk_fail(error, "%s is not a folder", given);
}

static bool check_all(audit *self, const char *given, lk_error *error)
{
    const char *key;
    json_t *value;
    if (!find_top(self, given, error))
        return false;
    walk(self, self->top.text, visit_manifest);
    if (self->manifests == 0 && json_object_size(self->folders) == 0)
        return lk_fail(error, "%s holds no manifests", given);
    json_object_foreach (self->latest, key, value)
        check_burst(self, json_string_value(json_array_get(value, 1)));
    json_object_foreach (self->folders, key, value) {
        self->shelf = json_string_value(value);
        if (lk_exists(key))
            walk(self, key, self->shelf ? visit_stray : visit_recovered);
    }
    return true;
}

static int run(const lk_args *args)
{
    lk_error error;
    audit self = {.json = lk_args_get(args, "json") != NULL,
                  .latest = json_object(),
                  .folders = json_object(),
                  .seen = json_object()};
    const bool checked = check_all(&self, args->operands[0], &error);
    if (checked)
        show_summary(&self);
    else
        lk_log(LK_ERROR, "%s", error.text);
    json_decref(self.latest);
    json_decref(self.folders);
    json_decref(self.seen);
    json_decref(self.held.json);
    return checked && self.problems == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

const lk_command lk_verify_command = {
    .name = "verify",
    .operands = "DIR",
    .summary = "Check an archive's manifests against its files, checksums and pixels",
    .details = "DIR is an output root, or a folder of manifests such as manifests/CHANNEL/DAY.\n"
               "Each problem is a line that names its file. Nothing is changed.",
    .options =
        (const lk_option[]){
            {"json", NULL, "print each problem and note, then the summary, as a line of JSON"},
            {0},
        },
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
