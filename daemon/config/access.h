/* Who may connect to a socket: from which addresses, and with which CURVE keys. */
#pragma once

#include <limits.h>
#include <stdint.h>

#include "kernels/base/error.h"

enum { LK_MAX_PEERS = 32, LK_KEY_BYTES = 32, LK_KEY_TEXT_SIZE = 41, LK_KEY_PATH_SIZE = 1024 };

/* IPv4 is held as IPv6 holds it: ::ffff:10.0.0.5. */
typedef struct lk_network {
    uint8_t address[16];
    int bits;
} lk_network;

typedef struct lk_networks {
    int count;
    lk_network at[LK_MAX_PEERS];
} lk_networks;

typedef struct lk_keys {
    int count;
    uint8_t at[LK_MAX_PEERS][LK_KEY_BYTES];
} lk_keys;

/* An empty list sets no condition. */
typedef struct lk_access {
    lk_networks allow;
    lk_keys clients;
    char key_file[LK_KEY_PATH_SIZE]; /* of our own secret key; needed with `clients` */
    bool insecure;                   /* the operator accepts that there is no condition */
} lk_access;

/* From "10.0.0.5", "10.1.0.0/16" or the same in IPv6. Accepts NULL. */
bool lk_network_parse(lk_network *self, const char *text);

/* From 40 characters of Z85. Accepts NULL. */
bool lk_key_parse(uint8_t key[LK_KEY_BYTES], const char *text);
/* From the first line of a file. */
bool lk_key_load(uint8_t key[LK_KEY_BYTES], const char *path, lk_error *error);

/* Whether only this host can reach what listens there. */
bool lk_endpoint_is_local(const char *endpoint);

/* Whether peers have to be checked at all. */
bool lk_access_has_conditions(const lk_access *self);

/* `address` is NULL for a peer on ipc, which has none, and `key` is NULL for one without CURVE. */
bool lk_access_admits(const lk_access *self, const char *address, const uint8_t *key,
                      lk_error *reason);
