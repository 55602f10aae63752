#include "daemon/io/store/keep_all.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "daemon/io/clock.h"
#include "daemon/io/text.h"

static lk_path note_path(const lk_store *store)
{
    return lk_path_of("%s/keep_all", lk_layout_channel(&store->layout, LK_RECORDS).text);
}

static bool write_note(const lk_open_folders *in, const char *path, int64_t left_ns,
                       lk_error *error)
{
    if (left_ns == 0) /* which a full disk allows too */
        return lk_unlink_in(in, path) == 0 || errno == ENOENT ||
               lk_fail_errno(error, "cannot remove %s", path);
    char text[48];
    snprintf(text, sizeof text, "{\"until_ns\": %" PRId64 "}", lk_clock_epoch_ns() + left_ns);
    return lk_save_in(in, path, text, LK_SAVE_REPLACE, error);
}

bool lk_keep_all_note(const lk_store *store, int64_t left_ns, lk_error *error)
{
    lk_open_folders root = {0};
    const bool ok = lk_place_open(&store->site.places[0], &root, error) &&
                    write_note(&root, note_path(store).text, left_ns, error);
    lk_open_folders_close(&root);
    return ok;
}

int64_t lk_keep_all_left_ns(const lk_store *store)
{
    json_t *note;
    lk_load_json(note_path(store).text, &note, &(lk_error){0});
    const int64_t until_ns = lk_json_integer_at(note, "until_ns"), now_ns = lk_clock_epoch_ns();
    json_decref(note);
    return LK_MAX(until_ns, now_ns) - now_ns;
}
