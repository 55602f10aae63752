#include "tools/lucky/commands/verify/inspect.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "daemon/archive/stored_file.h"
#include "daemon/formats/fits/library.h"
#include "daemon/pipeline/burst.h"
#include "daemon/post/products.h"
#include "daemon/protocol/event.h"
#include "daemon/util/digest.h"
#include "daemon/util/files.h"
#include "daemon/util/text.h"
#include "tools/lucky/commands/verify/locate.h"

static bool is_manifest(json_t *json, lk_error *error)
{
    json_error_t problem;
    lk_format format;
    if (!json)
        return lk_fail(error, "it is not JSON");
    if (json_unpack_ex(json, &problem, JSON_VALIDATE_ONLY, "{s:s, s:s, s:i, s:{}, s:[{}]}",
                       "channel", "name", "revision", "counts", "frames") != 0)
        return lk_fail(error, "%s", problem.text);
    return lk_event_format(json, &format) || lk_fail(error, "its shape or type is damaged");
}

json_t *lk_manifest_load(const char *path, lk_error *error)
{
    json_t *manifest;
    if (lk_load_json(path, &manifest, error) && is_manifest(manifest, error))
        return manifest;
    lk_error_prefix(error, "unreadable manifest");
    json_decref(manifest);
    return NULL;
}

/* The highest revision of STEM.json. A burst whose id ends in .r2 may stand among them. */
static json_t *load_latest(const char *stem, lk_error *error)
{
    json_t *latest = lk_manifest_load(lk_path_of("%s.json", stem).text, error);
    for (int revision = 2; latest; revision++) {
        const lk_path path = lk_path_of("%s.r%d.json", stem, revision);
        if (!lk_exists(path.text))
            break;
        json_t *next = lk_manifest_load(path.text, error);
        const bool is_own = lk_json_integer_at(next, "revision") == revision;
        json_decref(is_own ? latest : next);
        latest = is_own ? next : latest;
    }
    return latest;
}

static bool check_entry(const json_t *entry, int index, int verdict, lk_error *error)
{
    const char *path = lk_json_string_at(entry, "path");
    const json_t *place = json_object_get(entry, "index");
    const bool deleted = *lk_json_string_at(entry, "deleted");
    if (!json_is_integer(place) || json_integer_value(place) != index)
        return lk_fail(error, "is not in its place");
    if (verdict < 0)
        return lk_fail(error, "has no known verdict");
    if (verdict == LK_MISSING)
        return !*path || lk_fail(error, "is missing and yet has a path");
    if (*path)
        return *path == '/' || lk_fail(error, "has a path that is not absolute");
    if (verdict == LK_GOOD || verdict == LK_UNRANKED)
        return lk_fail(error, "is %s but has no path", lk_verdict_names[verdict]);
    return deleted || lk_fail(error, "has no path, and no deletion is recorded");
}

static int verdict_of(const json_t *entry)
{
    int verdict = LK_VERDICTS - 1;
    while (verdict >= 0 &&
           strcmp(lk_verdict_names[verdict], lk_json_string_at(entry, "verdict")) != 0)
        verdict--;
    return verdict;
}

static bool check_count(const json_t *manifest, const char *name, int found, lk_error *error)
{
    const int64_t stated = lk_json_integer_at(json_object_get(manifest, "counts"), name);
    return stated == found ||
           lk_fail(error, "its counts do not add up: %s is %" PRId64 ", but it lists %d", name,
                   stated, found);
}

bool lk_manifest_check(const json_t *manifest, lk_error *error)
{
    const json_t *frames = json_object_get(manifest, "frames");
    const int expected = (int)json_array_size(frames);
    int found[LK_VERDICTS] = {0};
    for (int i = 0; i < expected; i++) {
        const int verdict = verdict_of(json_array_get(frames, i));
        if (!check_entry(json_array_get(frames, i), i, verdict, error))
            return lk_fail(error, "frame %d %s", i, error->text);
        found[verdict]++;
    }
    for (int verdict = 0; verdict < LK_VERDICTS; verdict++)
        if (!check_count(manifest, lk_verdict_names[verdict], found[verdict], error))
            return false;
    return check_count(manifest, "expected", expected, error);
}

/* cfitsio gives 1 for a sum that is right, 0 for none, and -1 for a wrong one. */
static bool check_sum(const char *name, int outcome, lk_error *error)
{
    return outcome == 1 || lk_fail(error, "its %s is %s", name, outcome ? "wrong" : "absent");
}

static bool check_hdus(fitsfile *file, LONGLONG size, lk_error *error)
{
    for (LONGLONG end = 0;;) {
        int status = 0, data = 0, whole = 0;
        fits_get_hduaddrll(file, NULL, NULL, &end, &status);
        if (end <= size)
            fits_verify_chksum(file, &data, &whole, &status);
        if (!lk_fits_check(status, "cannot read it", error))
            return false;
        if (end > size || (end < size && fits_movrel_hdu(file, 1, NULL, &status) != 0))
            return lk_fail(error, "it is %s: its header needs %lld bytes and it has %lld",
                           end > size ? "truncated" : "too long", end, size);
        if (!check_sum("DATASUM", data, error) || !check_sum("CHECKSUM", whole, error))
            return false;
        if (end == size)
            return true;
    }
}

static bool check_bytes(const char *path, lk_error *error)
{
    fitsfile *file = NULL;
    struct stat about;
    int status = 0;
    if (stat(path, &about) != 0)
        return lk_fail_errno(error, "cannot read it");
    lk_fits_start();
    if (fits_open_diskfile(&file, path, READONLY, &status) != 0)
        return lk_fits_check(status, "cannot read it", error);
    const bool ok = check_hdus(file, about.st_size, error);
    fits_close_file(file, &(int){0});
    return ok;
}

static bool check_pixels(lk_fits_reader *reader, const json_t *manifest, const json_t *entry,
                         lk_error *error)
{
    const int64_t plane = lk_entry_plane(entry);
    lk_frame frame = {0};
    lk_event_format(manifest, &frame.format); /* which was checked when it was loaded */
    if (!lk_stored_file_check(reader, frame.format, plane, error))
        return false;

    char digest[LK_DIGEST_TEXT_SIZE];
    void *pixels = malloc(lk_format_bytes(frame.format));
    bool ok = pixels ? lk_fits_read(reader, LK_MAX(plane, 0), pixels, &frame, error)
                     : lk_fail_memory(error);
    ok = ok &&
         (strcmp(lk_digest_text(frame.digest, digest), lk_json_string_at(entry, "digest")) == 0 ||
          lk_fail(error, "its pixels do not give the manifest's digest"));
    free(pixels);
    return ok || (plane != LK_NO_PLANE && lk_fail_prefix(error, "plane %" PRId64, plane));
}

bool lk_frame_check(const char *path, const json_t *manifest, const json_t *entry, lk_error *error)
{
    lk_fits_reader *reader = lk_fits_open(path, error);
    const bool ok =
        reader && check_bytes(path, error) && check_pixels(reader, manifest, entry, error);
    lk_fits_close(reader);
    return ok;
}

bool lk_cube_check(const char *path, const json_t *manifest, lk_error *error)
{
    const json_t *frames = json_object_get(manifest, "frames");
    lk_fits_reader *reader = lk_fits_open(path, error);
    bool ok = reader && check_bytes(path, error);
    int64_t listed = 0;
    for (size_t i = 0; ok && i < json_array_size(frames); i++) {
        if (lk_entry_plane(json_array_get(frames, i)) == LK_NO_PLANE)
            continue;
        ok = check_pixels(reader, manifest, json_array_get(frames, i), error);
        listed++;
    }
    ok = ok && (listed == lk_fits_frame_count(reader) ||
                lk_fail(error, "it has %" PRId64 " planes, and the manifest lists %" PRId64,
                        lk_fits_frame_count(reader), listed));
    lk_fits_close(reader);
    return ok;
}

static bool lies_in(const char *path, const char *shelf, const char *folder)
{
    const lk_path start = lk_path_of("%s/%s/", lk_path_above(shelf, 1).text, folder);
    return strncmp(path, start.text, strlen(start.text)) == 0;
}

bool lk_is_product(const char *path, const char *shelf)
{
    return lies_in(path, shelf, "denoised") || lies_in(path, shelf, "stacked");
}

/* Cuts the ending and the group off a stack's path. Returns that group. */
static int cut_stack_name(lk_path *path)
{
    path->text[strlen(path->text) - strlen(".fits")] = '\0';
    char *mark = strstr(basename(path->text), LK_GROUP_MARK);
    if (!mark)
        return LK_NO_GROUP;
    *mark = '\0';
    return (int)strtol(mark + strlen(LK_GROUP_MARK), NULL, 10);
}

bool lk_product_check(const char *path, const char *shelf, lk_held_manifest *held, lk_error *error)
{
    if (!lk_ends_with(path, ".fits"))
        return lk_fail(error, "no post-stage makes such a file");
    const bool is_stack = lies_in(path, shelf, "stacked");
    lk_path burst = is_stack ? lk_path_of("%s", path) : lk_path_above(path, 1);
    const int number = is_stack ? cut_stack_name(&burst) : (int)strtol(basename(path), NULL, 10);
    const char *below = burst.text + strlen(lk_path_above(burst.text, LK_MANIFEST_STEPS).text);
    const lk_path wanted = lk_path_of("%s%s", shelf, below);
    if (strcmp(wanted.text, held->path.text) != 0) {
        json_decref(held->json);
        *held = (lk_held_manifest){wanted, load_latest(wanted.text, error)};
    }
    if (!held->json)
        return lk_fail(error, "its burst has no manifest that can be read");
    return check_bytes(path, error) &&
           lk_product_belongs(path, held->json, is_stack, number, error);
}
