/*
 * The settings that say who may connect to a socket: from which addresses (`allow`), and with which
 * CURVE keys (`curve`). Any thread may call these functions.
 */
#pragma once

#include <limits.h>
#include <stdint.h>

#include "kernels/base/error.h"

enum {
    LK_MAX_PEERS = 32, /* entries in `allow`, and in `curve.clients` */
    LK_KEY_BYTES = 32,
    LK_KEY_TEXT_SIZE = 41, /* a key in Z85, with its terminator */
    LK_KEY_PATH_SIZE = 1024,
};

/* An address with a prefix length. IPv4 is stored in its IPv6 form, as in ::ffff:10.0.0.5. */
typedef struct lk_network {
    uint8_t address[16];
    int bits; /* the length of the prefix, out of 128 */
} lk_network;

typedef struct lk_networks {
    int count;
    lk_network at[LK_MAX_PEERS];
} lk_networks;

typedef struct lk_keys {
    int count;
    uint8_t at[LK_MAX_PEERS][LK_KEY_BYTES];
} lk_keys;

/* A peer must be in both `allow` and `clients`, but an empty list sets no condition. */
typedef struct lk_access {
    lk_networks allow;
    lk_keys clients;
    char key_file[LK_KEY_PATH_SIZE]; /* holds the daemon's secret key; `clients` needs it */
    bool insecure;                   /* the operator accepts that any peer may connect */
} lk_access;

/* Parses "10.0.0.5" or "10.1.0.0/16", in IPv4 or IPv6. Returns false for other text or NULL. */
bool lk_network_parse(lk_network *self, const char *text);

/* Parses 40 characters of Z85. Returns false for other text or NULL. */
bool lk_key_parse(uint8_t key[LK_KEY_BYTES], const char *text);
/* Reads a key from the first line of a file. The error never quotes the file's contents. */
bool lk_key_load(uint8_t key[LK_KEY_BYTES], const char *path, lk_error *error);

/* Returns whether only this host can reach a socket that is bound to `endpoint`. */
bool lk_endpoint_is_local(const char *endpoint);

/* Returns whether peers have to be checked at all. */
bool lk_access_has_conditions(const lk_access *self);

/*
 * Returns whether a peer may connect, and otherwise sets `reason`. `address` is NULL for a peer on
 * ipc, and `key` is NULL for a peer without CURVE.
 */
bool lk_access_allows(const lk_access *self, const char *address, const uint8_t *key,
                      lk_error *reason);
