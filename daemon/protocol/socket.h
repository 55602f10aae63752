/* ZeroMQ sockets as the daemon uses them. One thread at a time per socket. */
#pragma once

#include <jansson.h>
#include <zmq.h>

#include "daemon/config/access.h"
#include "daemon/pipeline/frame.h"

typedef struct lk_socket_options {
    int type; /* ZMQ_ROUTER and so on */
    const char *endpoint;
    bool bind;
    int io_thread;           /* of the context's, from 0 */
    int64_t most_part_bytes; /* ZeroMQ drops a peer that sends more, before it allocates */
    int queued_messages;     /* that it reads ahead from each peer; 0 for a few */
    const lk_access *access;
    const char *zap_domain; /* under which the context's ZAP handler knows `access` */
    const char *monitor;    /* an inproc endpoint for the news of its connections, or NULL */
} lk_socket_options;

/* Zeroed, it is closed. */
typedef struct lk_socket {
    void *zmq;
    int type;
    int lock_fd; /* that guards an ipc path, or -1 */
} lk_socket;

bool lk_socket_open(lk_socket *self, void *context, const lk_socket_options *options,
                    lk_error *error);
void lk_socket_close(lk_socket *self);

/* A message of any number of parts, of which the first two are kept. */
typedef struct lk_message {
    lk_sender sender; /* on a router */
    int count;
    zmq_msg_t parts[2];
} lk_message;

bool lk_socket_has_input(const lk_socket *self);

/* Never waits. If it returns true, lk_message_close must follow. */
bool lk_socket_receive(lk_socket *self, lk_message *message);
void lk_message_close(lk_message *self);

/* None of these waits: ZeroMQ drops what a peer is too slow for. Without a sender there is no
 * reply. */
void lk_socket_reply(lk_socket *self, const lk_sender *to, const json_t *event);
void lk_socket_publish(lk_socket *self, const char *topic, const char *text);

/* Like a reply, but to a request that may have come from a REQ socket. */
void lk_socket_answer(lk_socket *self, const lk_message *request, const json_t *event);

/* The last part of a request from a REQ or DEALER socket, or NULL if it has too many. */
zmq_msg_t *lk_request_body(lk_message *request);
