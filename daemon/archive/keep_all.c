#include "daemon/archive/keep_all.h"

#include <errno.h>
#include <inttypes.h>

#include "daemon/util/clock.h"
#include "daemon/util/text.h"

static const char file_name[] = "keep_all";

bool lk_keep_all_save(const lk_store *store, int64_t now_ns, int64_t left_ns, lk_error *error)
{
    const lk_path path = lk_layout_record(&store->layout, file_name);
    char text[80];
    snprintf(text, sizeof text, "{\"running_ns\": %" PRId64 ", \"left_ns\": %" PRId64 "}", now_ns,
             left_ns);
    lk_open_folders root = {0};
    bool ok = lk_volume_open(&store->volumes.storage[0], &root, error);
    if (ok && left_ns != 0)
        ok = lk_save_in(&root, path.text, text, LK_SAVE_REPLACE, error);
    else if (ok) /* Removing the file also works on a full disk. */
        ok = lk_unlink_in(&root, path.text) == 0 || errno == ENOENT ||
             lk_fail_errno(error, "cannot remove %s", path.text);
    lk_open_folders_close(&root);
    return ok;
}

/* The first release saved the end as a time of day, in `until_ns`. */
static int64_t left_ns_from_old_format(const json_t *json, const char *path)
{
    struct stat info;
    const int64_t written_ns = stat(path, &info) == 0 ? info.st_mtime * LK_NS_PER_S : 0;
    return lk_json_integer_at(json, "until_ns") - LK_MAX(lk_clock_epoch_ns(), written_ns);
}

int64_t lk_keep_all_left_ns(const lk_store *store, int64_t now_ns)
{
    const lk_path path = lk_layout_record(&store->layout, file_name);
    json_t *json;
    lk_load_json(path.text, &json, &(lk_error){0});
    const int64_t passed_ns = LK_MAX(now_ns - lk_json_integer_at(json, "running_ns"), 0);
    const int64_t left_ns = json_object_get(json, "until_ns")
                                ? left_ns_from_old_format(json, path.text)
                                : lk_json_integer_at(json, "left_ns") - passed_ns;
    json_decref(json);
    return LK_MAX(left_ns, 0);
}
