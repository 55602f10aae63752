/*
 * Wraps ZeroMQ sockets with the daemon's options, access rules and locking of ipc paths. No
 * function here blocks. One thread at a time may use a socket.
 */
#pragma once

#include <jansson.h>
#include <zmq.h>

#include "daemon/config/access.h"
#include "daemon/pipeline/frame.h"

typedef struct lk_socket_options {
    int type; /* a ZeroMQ socket type, such as `ZMQ_ROUTER` */
    const char *endpoint;
    bool bind;               /* false connects */
    int io_thread;           /* which of the context's I/O threads serves it, from 0 */
    int64_t max_part_bytes;  /* ZeroMQ disconnects a peer that sends a larger part */
    int queued_messages;     /* how many ZeroMQ reads ahead from each peer; 0 means 4 */
    const lk_access *access; /* who may connect, or NULL for anyone */
    const char *zap_domain;  /* the name under which the context's ZAP handler finds `access` */
    const char *monitor;     /* an inproc endpoint for `zmq_socket_monitor` events, or NULL */
} lk_socket_options;

/* All zeros is a closed socket. */
typedef struct lk_socket {
    void *zmq;
    int type;
    int lock_fd; /* holds the lock on a bound ipc path, or is -1 */
} lk_socket;

/* Creates the socket, and binds or connects it. On failure it is left closed. */
bool lk_socket_open(lk_socket *self, void *context, const lk_socket_options *options,
                    lk_error *error);
/* Does nothing if the socket is closed already. */
void lk_socket_close(lk_socket *self);

/* A received message. Only its first two parts are kept. */
typedef struct lk_message {
    lk_sender sender; /* has the routing id if the socket is a router, and otherwise `size` 0 */
    int count;        /* of all its parts, without the routing id */
    zmq_msg_t parts[2];
} lk_message;

bool lk_socket_has_input(const lk_socket *self);

/* Returns false if no message is waiting. After true, the caller must call `lk_message_close`. */
bool lk_socket_receive(lk_socket *self, lk_message *message);
void lk_message_close(lk_message *self);

/*
 * Sends `event` to the sender of a frame, unless `to->size` is 0. This function and the next two
 * silently drop a message for which the peer is too slow.
 */
void lk_socket_reply(lk_socket *self, const lk_sender *to, const json_t *event);
void lk_socket_publish(lk_socket *self, const char *topic, const char *text);

/* Sends `event` in reply to a control `request`, which may come from a REQ or a DEALER socket. */
void lk_socket_reply_to_request(lk_socket *self, const lk_message *request, const json_t *event);

/* Returns the body of a request from a REQ or DEALER socket, or NULL if it has too many parts. */
zmq_msg_t *lk_request_body(lk_message *request);
