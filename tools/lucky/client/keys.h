/* Reads the CURVE options of the commands that connect to a daemon, on the main thread. */
#pragma once

#include "tools/libluckyd/connection.h"
#include "tools/lucky/command.h"

/* clang-format off */
#define LK_KEY_OPTIONS                                                                            \
    {"server-key", "KEY|FILE", "the daemon's public key, if it uses CURVE"},                      \
    {"key", "FILE", "this client's secret key, from lucky keygen"}
/* clang-format on */

typedef struct lk_client_keys {
    luckyd_options options; /* points to `server` and `secret`, so do not copy the struct */
    char server[LK_KEY_TEXT_SIZE], secret[LK_KEY_TEXT_SIZE];
} lk_client_keys;

/* Reads --server-key and --key, which may both be absent. On failure it logs the reason. */
bool lk_args_keys(const lk_args *args, lk_client_keys *keys);
