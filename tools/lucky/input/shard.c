#include "tools/lucky/input/shard.h"

#include <stdlib.h>

enum { MAX_SHARDS = 1000000 };

bool lk_shard_read(lk_shard *self, const lk_args *args)
{
    const char *text = lk_args_get(args, "shard");
    *self = (lk_shard){.count = 1};
    if (!text)
        return true;
    char *slash, *end = NULL;
    const long number = strtol(text, &slash, 10);
    const long count = slash > text && *slash == '/' ? strtol(slash + 1, &end, 10) : 0;
    if (count < 1 || count > MAX_SHARDS || *end || number < 0 || number > count)
        return lk_fail_logged(
            "--shard must be K/N, such as 3/16, with K from 1 to N and N up to %d", MAX_SHARDS);
    /* 0 stands for N, so that tasks may be numbered from 0 or from 1. */
    self->index = (int)((number + count - 1) % count);
    self->count = (int)count;
    return true;
}

void lk_shard_close(lk_shard *self)
{
    json_decref(self->shard_of_key);
}

/*
 * Bursts of files with one id stay in one shard, because their order decides which of them is named
 * ID and which ID~2. A follower stays with its leader, which would otherwise be ranked twice.
 */
static lk_path key_of(const lk_input_burst *input)
{
    const lk_archive_burst *archived = input->archived;
    if (!archived)
        return lk_path_of("%s", input->id);
    return lk_stored_burst_label(archived->leader ? archived->leader : archived->stored);
}

/* Keys go to the shards in turn, as they first appear. */
bool lk_shard_has(lk_shard *self, const lk_input_burst *input)
{
    if (self->count == 1)
        return true;
    const lk_path key = key_of(input);
    json_t *shards = self->shard_of_key = self->shard_of_key ? self->shard_of_key : json_object();
    if (!json_object_get(shards, key.text))
        json_object_set_new_nocheck(
            shards, key.text, json_integer((json_int_t)json_object_size(shards) % self->count));
    return lk_json_integer_at(shards, key.text) == self->index;
}
