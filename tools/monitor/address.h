/* Where the monitor listens, and the names by which a browser may call it there. */
#pragma once

#include <netinet/in.h>

#include "kernels/base/error.h"

enum { LK_URL_SIZE = 80 };

typedef union lk_web_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} lk_web_address;

/* From HOST:PORT or PORT. A host is `localhost`, or numbers: 10.0.0.1, [::1]. */
bool lk_web_address_parse(lk_web_address *self, const char *text, lk_error *error);

bool lk_web_address_is_loopback(const lk_web_address *self);

/* Whether a request's Host header means this very machine, whatever any name server says. */
bool lk_host_is_loopback(const char *host);

/* Returns a listening socket, or -1. A port of 0 becomes the one that the system chose. */
int lk_web_address_listen(lk_web_address *self, lk_error *error);

const char *lk_web_address_url(const lk_web_address *self, char url[LK_URL_SIZE]);
