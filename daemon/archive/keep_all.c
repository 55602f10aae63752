#include "daemon/archive/keep_all.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "daemon/util/clock.h"
#include "daemon/util/text.h"

static lk_path file_path(const lk_store *store)
{
    return lk_path_of("%s/keep_all", lk_layout_channel(&store->layout, LK_RECORDS).text);
}

static bool write_file(const lk_open_folders *in, const char *path, int64_t now_ns, int64_t left_ns,
                       lk_error *error)
{
    if (left_ns == 0) /* Removing the file also works on a full disk. */
        return lk_unlink_in(in, path) == 0 || errno == ENOENT ||
               lk_fail_errno(error, "cannot remove %s", path);
    char text[80];
    snprintf(text, sizeof text, "{\"running_ns\": %" PRId64 ", \"left_ns\": %" PRId64 "}", now_ns,
             left_ns);
    return lk_save_in(in, path, text, LK_SAVE_REPLACE, error);
}

bool lk_keep_all_save(const lk_store *store, int64_t now_ns, int64_t left_ns, lk_error *error)
{
    lk_open_folders root = {0};
    const bool ok = lk_volume_open(&store->volumes.storage[0], &root, error) &&
                    write_file(&root, file_path(store).text, now_ns, left_ns, error);
    lk_open_folders_close(&root);
    return ok;
}

/* The first release saved the end as a time of day, in `until_ns`. */
static int64_t left_by_time_of_day(const json_t *json, const char *path)
{
    struct stat info;
    const int64_t written_ns = stat(path, &info) == 0 ? info.st_mtime * LK_NS_PER_S : 0;
    return lk_json_integer_at(json, "until_ns") - LK_MAX(lk_clock_epoch_ns(), written_ns);
}

int64_t lk_keep_all_left_ns(const lk_store *store, int64_t now_ns)
{
    const lk_path path = file_path(store);
    json_t *json;
    lk_load_json(path.text, &json, &(lk_error){0});
    const int64_t passed_ns = LK_MAX(now_ns - lk_json_integer_at(json, "running_ns"), 0);
    const int64_t left_ns = json_object_get(json, "until_ns")
                                ? left_by_time_of_day(json, path.text)
                                : lk_json_integer_at(json, "left_ns") - passed_ns;
    json_decref(json);
    return LK_MAX(left_ns, 0);
}
