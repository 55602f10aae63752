#include "daemon/archive/layout.h"

#include <unistd.h>

#include "daemon/pipeline/burst.h"
#include "daemon/util/text.h"

const char *const lk_cause_names[LK_CAUSES + 1] = {"age", "space", NULL};

static bool make_absolute(lk_path *path, const char *given, lk_error *error)
{
    char here[LK_FOLDER_SIZE] = "";
    if (given[0] != '/' && !getcwd(here, sizeof here))
        return lk_fail_errno(error, "cannot tell where %s is", given);

    /* Without empty steps and ".", so that equal folders are equal text. */
    lk_path whole = lk_path_of("%s/%s", here, given);
    char *rest;
    path->text[0] = '\0';
    for (char *step = strtok_r(whole.text, "/", &rest); step; step = strtok_r(NULL, "/", &rest))
        if (strcmp(step, ".") != 0)
            lk_append(path->text, sizeof path->text, "/%s", step);
    if (!path->text[0])
        *path = lk_path_of("/");

    json_t *as_json = json_string(path->text);
    const bool is_utf8 = as_json != NULL;
    json_decref(as_json);
    return is_utf8 || lk_fail(error, "the path %s is not UTF-8, as events need", path->text);
}

bool lk_layout_init(lk_layout *self, const lk_output *output, const char *channel, lk_error *error)
{
    const struct {
        const char *given, *name;
    } folders[LK_FOLDERS] = {
        [LK_GOOD_FOLDER] = {output->good, "good"},
        [LK_BAD_FOLDER] = {output->bad, "bad"},
        [LK_MANIFESTS] = {output->manifests, "manifests"},
        [LK_RECORDS] = {"", LK_RECORDS_NAME},
        [LK_RECOVERED] = {output->recovered, "recovered"},
        [LK_DENOISED] = {output->denoised, "denoised"},
        [LK_STACKED] = {output->stacked, "stacked"},
    };
    self->opened.count = 0;
    snprintf(self->channel, sizeof self->channel, "%s", channel);
    if (!make_absolute(&self->root, output->root, error))
        return false;

    for (int i = 0; i < LK_FOLDERS; i++) {
        const lk_path usual = lk_path_of("%s/%s", self->root.text, folders[i].name);
        self->named[i] = folders[i].given[0] != '\0';
        if (!make_absolute(&self->folders[i], self->named[i] ? folders[i].given : usual.text,
                           error))
            return false;
        for (int j = 0; j < i; j++)
            if (strcmp(self->folders[i].text, self->folders[j].text) == 0)
                return lk_fail(error, "output.%s and output.%s must be different folders",
                               folders[j].name, folders[i].name);
    }
    return true;
}

lk_path lk_layout_channel(const lk_layout *self, lk_folder folder)
{
    return lk_path_of("%s/%s", self->folders[folder].text, self->channel);
}

lk_path lk_layout_burst(const lk_layout *self, lk_folder folder, const lk_address *address)
{
    return lk_path_of("%s/%s/%s", lk_layout_channel(self, folder).text, address->day,
                      address->name);
}

lk_path lk_layout_manifest(const lk_layout *self, const lk_address *address, int revision)
{
    const lk_path stem = lk_layout_burst(self, LK_MANIFESTS, address);
    return revision > 1 ? lk_path_of("%s.r%d.json", stem.text, revision)
                        : lk_path_of("%s.json", stem.text);
}

lk_path lk_layout_frame(const lk_layout *self, lk_folder folder, const lk_address *address,
                        int index)
{
    return lk_path_of("%s/" LK_FRAME_NAME, lk_layout_burst(self, folder, address).text, index);
}

lk_path lk_layout_cube(const lk_layout *self, const lk_address *address)
{
    return lk_path_of("%s/" LK_CUBE_NAME, lk_layout_burst(self, LK_GOOD_FOLDER, address).text);
}

lk_folder lk_stage_folder(lk_stage stage)
{
    return stage == LK_STACK ? LK_STACKED : LK_DENOISED;
}

lk_path lk_layout_product(const lk_layout *self, lk_stage stage, const lk_address *address,
                          int number)
{
    const lk_path stem = lk_layout_burst(self, lk_stage_folder(stage), address);
    if (stage != LK_STACK)
        return lk_path_of("%s/%04d.%s.fits", stem.text, number, lk_stage_names[stage]);
    return number == LK_NO_GROUP ? lk_path_of("%s.fits", stem.text)
                                 : lk_path_of("%s" LK_GROUP_MARK "%d.fits", stem.text, number);
}

lk_path lk_layout_doomed(const lk_layout *self, const lk_address *address, lk_cause cause)
{
    return lk_path_of("%s~%s", lk_layout_burst(self, LK_BAD_FOLDER, address).text,
                      lk_cause_names[cause]);
}

bool lk_address_equal(const lk_address *a, const lk_address *b)
{
    return strcmp(a->day, b->day) == 0 && strcmp(a->name, b->name) == 0;
}

void lk_address_set_name(lk_address *self, const char *id, int generation)
{
    snprintf(self->name, sizeof self->name, "%s", id);
    if (generation > 1)
        lk_append(self->name, sizeof self->name, "~%d", generation);
}
