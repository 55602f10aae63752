/*
 * Parses the address at which the monitor listens, and checks the host names by which a browser may
 * reach it. Any thread may call these functions.
 */
#pragma once

#include <netinet/in.h>

#include "kernels/base/error.h"

enum { LK_URL_SIZE = 80 };

typedef union lk_web_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} lk_web_address;

/* Parses HOST:PORT or PORT. HOST is `localhost` or a numeric address, such as 10.0.0.1 or [::1]. */
bool lk_web_address_parse(lk_web_address *self, const char *text, lk_error *error);

bool lk_web_address_is_loopback(const lk_web_address *self);

/* Returns whether the Host header of a request names this machine. It never asks a name server. */
bool lk_host_is_loopback(const char *host);

/* Returns a listening socket, or -1. A port of 0 in `self` becomes the one that was chosen. */
int lk_web_address_listen(lk_web_address *self, lk_error *error);

/* Writes the page's URL to `url`, and returns `url`. */
const char *lk_web_address_url(const lk_web_address *self, char url[LK_URL_SIZE]);
