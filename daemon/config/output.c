#include "daemon/config/output.h"

#include <unistd.h>

#include "daemon/util/text.h"

static bool make_absolute(lk_path *path, const char *given, lk_error *error)
{
    char working_folder[LK_FOLDER_SIZE] = "";
    if (given[0] != '/' && !getcwd(working_folder, sizeof working_folder))
        return lk_fail_errno(error, "cannot tell where %s is", given);

    /* Empty components and "." are dropped, so that equal folders have equal text. */
    lk_path joined = lk_path_of("%s/%s", working_folder, given);
    char *rest;
    path->text[0] = '\0';
    for (char *name = strtok_r(joined.text, "/", &rest); name; name = strtok_r(NULL, "/", &rest))
        if (strcmp(name, ".") != 0)
            lk_append(path->text, sizeof path->text, "/%s", name);
    if (!path->text[0])
        *path = lk_path_of("/");

    json_t *as_json = json_string(path->text);
    const bool is_utf8 = as_json != NULL;
    json_decref(as_json);
    return is_utf8 || lk_fail(error, "the path %s is not UTF-8, as events need", path->text);
}

bool lk_output_resolve(const lk_output *self, lk_path *root, lk_path folders[LK_FOLDERS],
                       bool is_named[LK_FOLDERS], lk_error *error)
{
    const struct {
        const char *given, *name;
    } settings[LK_FOLDERS] = {
        [LK_GOOD_FOLDER] = {self->good, "good"},
        [LK_BAD_FOLDER] = {self->bad, "bad"},
        [LK_MANIFESTS] = {self->manifests, "manifests"},
        [LK_RECORDS] = {"", LK_RECORDS_NAME},
        [LK_RECOVERED] = {self->recovered, "recovered"},
        [LK_DENOISED] = {self->denoised, "denoised"},
        [LK_STACKED] = {self->stacked, "stacked"},
        [LK_RECONSTRUCTED] = {self->reconstructed, "reconstructed"},
    };
    if (!make_absolute(root, self->root, error))
        return false;

    for (int i = 0; i < LK_FOLDERS; i++) {
        const lk_path in_root = lk_path_of("%s/%s", root->text, settings[i].name);
        is_named[i] = settings[i].given[0] != '\0';
        if (!make_absolute(&folders[i], is_named[i] ? settings[i].given : in_root.text, error))
            return false;
        for (int j = 0; j < i; j++)
            if (strcmp(folders[i].text, folders[j].text) == 0)
                return lk_fail(error, "output.%s and output.%s must be different folders",
                               settings[j].name, settings[i].name);
    }
    return true;
}
