#include "tools/lucky/client/control_request.h"

#include <stdlib.h>

#include "daemon/util/clock.h"
#include "daemon/util/files.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

const char *lk_connectable_endpoint(char endpoint[LK_ENDPOINT_SIZE])
{
    const char *port = lk_text_after(endpoint, "tcp://*");
    if (port)
        snprintf(endpoint, LK_ENDPOINT_SIZE, "%s", lk_path_of("tcp://127.0.0.1%s", port).text);
    return endpoint;
}

static bool find_endpoint(const lk_args *args, lk_settings *settings, const char **endpoint)
{
    const char *config = args->operand_count > 0 ? NULL : lk_args_get(args, "config");
    lk_error error;
    *endpoint = args->operand_count > 0 ? args->operands[0] : LK_DEFAULT_CONTROL;
    if (!config)
        return true;
    if (!lk_settings_load(settings, config, LK_FOR_FILES, &error)) {
        lk_log_unprefixed(error.text);
        return false;
    }
    *endpoint = lk_connectable_endpoint(settings->control);
    return **endpoint ||
           lk_fail_logged("%s has no `control` setting, so its daemon takes no requests", config);
}

/*
 * Returns the reply, which the caller frees. The request is sent only once a daemon is connected,
 * so that an error can say whether it may have arrived.
 */
static char *exchange(lk_connection *connection, const char *request, double timeout_s,
                      lk_error *error)
{
    const int64_t end_ns = lk_clock_ns() + (int64_t)(timeout_s * LK_NS_PER_S);
    bool sent = false;
    while (lk_clock_ns() < end_ns) {
        zmq_pollitem_t items[] = {{.socket = connection->monitor, .events = ZMQ_POLLIN},
                                  {.socket = connection->socket, .events = ZMQ_POLLIN}};
        zmq_poll(items, LK_LENGTH(items), lk_clock_ms_until(LK_MIN(end_ns, connection->retry_ns)));
        char *reply = sent ? lk_connection_receive(connection) : NULL;
        if (reply)
            return reply;
        const lk_connection_change change = lk_connection_check(connection, error);
        if (change == LK_CONNECTION_REJECTED ||
            (change == LK_CONNECTION_NEEDS_REOPEN && !lk_connection_reopen(connection, error)))
            return NULL;
        if (connection->connected && !sent)
            sent = zmq_send(connection->socket, request, strlen(request), ZMQ_DONTWAIT) >= 0;
    }
    if (sent)
        lk_error_set(error, "%s took the request but gave no answer in %g s; it may yet act on it",
                     connection->endpoint, timeout_s);
    else
        lk_error_set(error,
                     "no daemon answers at %s: is luckyd running, with its `control` there, and "
                     "may this user open it?",
                     connection->endpoint);
    return NULL;
}

static bool check_reply(const json_t *reply, const char *endpoint, lk_error *error)
{
    const char *kind = lk_json_string_at(reply, "event");
    if (strcmp(kind, "refused") == 0 && !*lk_json_string_at(reply, "channel"))
        return lk_fail(error, "refused: %s", lk_json_string_at(reply, "reason"));
    return strcmp(kind, "status") == 0 || strcmp(kind, "done") == 0 ||
           lk_fail(error, "what answers at %s is not luckyd's control socket", endpoint);
}

static bool send_and_show(lk_connection *connection, const json_t *request, double timeout_s,
                          void (*show)(const json_t *reply), lk_error *error)
{
    char *request_text = lk_json_dump(request);
    if (!request_text)
        return lk_fail_memory(error);
    char *text = exchange(connection, request_text, timeout_s, error);
    json_t *reply = text ? json_loads(text, 0, NULL) : NULL;
    const bool ok = text && check_reply(reply, connection->endpoint, error);
    if (ok)
        show(reply);
    json_decref(reply);
    free(text);
    free(request_text);
    return ok;
}

int lk_control_request(const lk_args *args, const json_t *request,
                       void (*show)(const json_t *reply))
{
    static lk_settings settings;
    const char *endpoint;
    double timeout_s = 5;
    lk_client_keys keys;
    if (!lk_args_real(args, "timeout", 0.1, 1e6, &timeout_s) || !lk_args_keys(args, &keys) ||
        !find_endpoint(args, &settings, &endpoint))
        return LK_EXIT_USAGE;

    lk_error error;
    lk_connection connection;
    void *context = zmq_ctx_new();
    const int status =
        lk_connection_open(&connection, context, ZMQ_DEALER, endpoint, &keys.options, &error)
            ? lk_exit_status(send_and_show(&connection, request, timeout_s, show, &error), &error)
            : lk_usage_error(error.text);
    lk_connection_close(&connection);
    lk_context_terminate(context);
    return status;
}
