#include "tools/lucky/client/keys.h"

#include "daemon/util/files.h"

static bool read_key(const char *path, char key[LK_KEY_TEXT_SIZE], lk_error *error)
{
    uint8_t bytes[LK_KEY_BYTES];
    return lk_key_load(bytes, path, error) && zmq_z85_encode(key, bytes, sizeof bytes);
}

/* A path of 40 characters may be valid Z85 too, so an existing file takes precedence. */
static bool read_server_key(const char *given, char key[LK_KEY_TEXT_SIZE], lk_error *error)
{
    uint8_t bytes[LK_KEY_BYTES];
    if (lk_exists(given))
        return read_key(given, key, error);
    snprintf(key, LK_KEY_TEXT_SIZE, "%s", given);
    return lk_key_parse(bytes, given) ||
           lk_fail(error, "%s is neither a file nor a key of 40 Z85 characters", given);
}

bool lk_args_keys(const lk_args *args, lk_client_keys *keys)
{
    const char *server = lk_args_get(args, "server-key"), *secret = lk_args_get(args, "key");
    lk_error error;
    *keys = (lk_client_keys){0};
    if (!server && !secret)
        return true;
    keys->options = (luckyd_options){.server_key = keys->server, .secret_key = keys->secret};
    if (!server || !secret)
        return lk_fail_logged("--server-key and --key go together");
    if (!read_server_key(server, keys->server, &error))
        return lk_fail_logged("--server-key: %s", error.text);
    return read_key(secret, keys->secret, &error) || lk_fail_logged("--key: %s", error.text);
}
