#include "tools/lucky/commands/select/shard.h"

#include <stdlib.h>

#include "daemon/util/log.h"

enum { MOST_SHARDS = 1000000 };

bool lk_shard_open(lk_shard *self, const lk_args *args)
{
    const char *text = lk_args_get(args, "shard");
    *self = (lk_shard){.count = 1};
    if (!text)
        return true;
    char *slash, *end = NULL;
    const long number = strtol(text, &slash, 10);
    const long count = slash > text && *slash == '/' ? strtol(slash + 1, &end, 10) : 0;
    if (count < 1 || count > MOST_SHARDS || *end || number < 0 || number > count) {
        lk_log(LK_ERROR, "--shard must be K/N, such as 3/16, with K from 1 to N and N up to %d",
               MOST_SHARDS);
        return false;
    }
    /* 0 stands for N, so that tasks may be numbered from either. */
    *self = (lk_shard){(int)((number + count - 1) % count), (int)count, json_object()};
    return true;
}

void lk_shard_close(lk_shard *self)
{
    json_decref(self->owners);
}

bool lk_shard_takes(lk_shard *self, const char *id)
{
    if (self->count > 1 && !json_object_get(self->owners, id))
        json_object_set_new(self->owners, id,
                            json_integer((json_int_t)json_object_size(self->owners) % self->count));
    return json_integer_value(json_object_get(self->owners, id)) == self->place;
}
