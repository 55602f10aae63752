#include "tools/lucky/output_file.h"

#include "tools/lucky/input/listing.h"

/* The partial file counts too, since writing it would destroy an input of that name. */
bool lk_check_free(const char *path, lk_error *error)
{
    const lk_path part = lk_path_of("%s" LK_PART, path);
    return (*path || lk_fail(error, "the output's name is empty")) &&
           (!lk_exists(path) || lk_fail(error, "%s exists already", path)) &&
           (!lk_exists(part.text) ||
            lk_fail(error, "%s would be written by way of %s, which exists", path, part.text));
}

int lk_output_begin(const char *path, lk_error *error)
{
    return lk_check_free(path, error) && lk_make_folder(lk_path_parent(path).text, error)
               ? lk_part_begin(NULL, path, error)
               : -1;
}

bool lk_is_output_folder(const char *out, const lk_args *inputs)
{
    for (int i = 0; i < inputs->operand_count; i++)
        if (!lk_is_archive_operand(inputs->operands[i], inputs))
            return false;
    return *out && lk_stem_length(basename(out)) == strlen(basename(out));
}

lk_path lk_path_of_group(const char *path, int group)
{
    const char *dot = strrchr(basename(path), '.');
    const int stem = (int)(dot ? (size_t)(dot - path) : strlen(path));
    return group == LK_NO_GROUP
               ? lk_path_of("%s", path)
               : lk_path_of("%.*s" LK_GROUP_MARK "%d%s", stem, path, group, path + stem);
}

lk_path lk_output_of_burst(const char *folder, const lk_stored_burst *burst, int group,
                           const char *suffix)
{
    lk_path path = lk_path_of("%s/%s", folder, lk_stored_burst_label(burst).text);
    if (group != LK_NO_GROUP)
        lk_append(path.text, sizeof path.text, LK_GROUP_MARK "%d", group);
    lk_append(path.text, sizeof path.text, "%s", suffix);
    return path;
}
