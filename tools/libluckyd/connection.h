/* A client's socket to one daemon, and what is known of its connection. */
#pragma once

#include <zmq.h>

#include "daemon/config/access.h"
#include "tools/libluckyd/luckyd.h"

typedef struct lk_connection {
    void *context;
    int type; /* ZMQ_DEALER and so on */
    char *endpoint;
    char server_key[LK_KEY_TEXT_SIZE]; /* or empty, like the next two */
    char secret_key[LK_KEY_TEXT_SIZE], public_key[LK_KEY_TEXT_SIZE];

    void *socket, *monitor; /* both are worth polling */
    bool connected;
    int failures;     /* of handshakes, in a row */
    int64_t retry_ns; /* when to try again after one */
} lk_connection;

typedef enum lk_connection_news {
    LK_CONNECTION_STEADY,
    LK_CONNECTION_LOST,     /* a connection that had been made; ZeroMQ makes another */
    LK_CONNECTION_REJECTED, /* the daemon will not have us, and the error says why */
    LK_CONNECTION_STALLED,  /* nothing more will happen without lk_connection_renew */
} lk_connection_news;

/* The daemon need not be up. `options` may be NULL. lk_connection_close must follow either way. */
bool lk_connection_open(lk_connection *self, void *context, int type, const char *endpoint,
                        const luckyd_options *options, lk_error *error);
void lk_connection_close(lk_connection *self);

/* Ends a ZeroMQ context whose links are closed, even if signals come. Accepts NULL. */
void lk_context_end(void *context);

/* Starts again with a new socket, dropping what was queued on the old. */
bool lk_connection_renew(lk_connection *self, lk_error *error);

/* Never waits. */
lk_connection_news lk_connection_check(lk_connection *self, lk_error *error);

/* The next message's last part as a string to free, or NULL if there is none. Never waits. */
char *lk_connection_receive(lk_connection *self);

/* Passes an error out of the library, to a caller who wants it. */
void lk_client_export(const lk_error *error, luckyd_error *to);
