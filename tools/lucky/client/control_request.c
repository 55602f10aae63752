#include "tools/lucky/client/control_request.h"

#include <stdlib.h>

#include "daemon/util/clock.h"
#include "daemon/util/files.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

const char *lk_endpoint_to_reach(char endpoint[LK_ENDPOINT_SIZE])
{
    static const char any[] = "tcp://*";
    if (strncmp(endpoint, any, strlen(any)) == 0) {
        const lk_path local = lk_path_of("tcp://127.0.0.1%s", endpoint + strlen(any));
        snprintf(endpoint, LK_ENDPOINT_SIZE, "%s", local.text);
    }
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
        lk_log_bare(error.text);
        return false;
    }
    *endpoint = lk_endpoint_to_reach(settings->control);
    if (!**endpoint)
        lk_log(LK_ERROR, "%s has no `control` setting, so its daemon takes no requests", config);
    return **endpoint;
}

/* The request leaves only once a daemon is there, so a failure can say if it may have arrived. */
static char *exchange(lk_connection *link, const char *request, double timeout_s, lk_error *error)
{
    const int64_t end_ns = lk_clock_ns() + (int64_t)(timeout_s * LK_NS_PER_S);
    bool sent = false;
    while (lk_clock_ns() < end_ns) {
        zmq_pollitem_t items[] = {{.socket = link->monitor, .events = ZMQ_POLLIN},
                                  {.socket = link->socket, .events = ZMQ_POLLIN}};
        zmq_poll(items, LK_LENGTH(items), lk_clock_ms_until(LK_MIN(end_ns, link->retry_ns)));
        char *answer = sent ? lk_connection_receive(link) : NULL;
        if (answer)
            return answer;
        const lk_connection_news news = lk_connection_check(link, error);
        if (news == LK_CONNECTION_REJECTED ||
            (news == LK_CONNECTION_STALLED && !lk_connection_renew(link, error)))
            return NULL;
        if (link->connected && !sent)
            sent = zmq_send(link->socket, request, strlen(request), ZMQ_DONTWAIT) >= 0;
    }
    if (sent)
        lk_error_set(error, "%s took the request but gave no answer in %g s; it may yet act on it",
                     link->endpoint, timeout_s);
    else
        lk_error_set(error,
                     "no daemon answers at %s: is luckyd running, with its `control` there, and "
                     "may this user open it?",
                     link->endpoint);
    return NULL;
}

static bool accepts(const json_t *answer, const char *endpoint, lk_error *error)
{
    const char *kind = lk_json_string_at(answer, "event");
    if (strcmp(kind, "refused") == 0 && !*lk_json_string_at(answer, "channel"))
        return lk_fail(error, "refused: %s", lk_json_string_at(answer, "reason"));
    return strcmp(kind, "status") == 0 || strcmp(kind, "done") == 0 ||
           lk_fail(error, "what answers at %s is not luckyd's control socket", endpoint);
}

static bool ask(lk_connection *link, const json_t *request, double timeout_s,
                void (*show)(const json_t *answer), lk_error *error)
{
    char *question = lk_json_dump(request);
    if (!question)
        return lk_fail_memory(error);
    char *text = exchange(link, question, timeout_s, error);
    json_t *answer = text ? json_loads(text, 0, NULL) : NULL;
    const bool ok = text && accepts(answer, link->endpoint, error);
    if (ok)
        show(answer);
    json_decref(answer);
    free(text);
    free(question);
    return ok;
}

int lk_request(const lk_args *args, const json_t *request, void (*show)(const json_t *answer))
{
    static lk_settings settings;
    const char *endpoint;
    double timeout_s = 5;
    lk_client_keys keys;
    if (!lk_args_real(args, "timeout", 0.1, 1e6, &timeout_s) || !lk_args_keys(args, &keys) ||
        !find_endpoint(args, &settings, &endpoint))
        return LK_EXIT_USAGE;

    lk_error error;
    lk_connection link;
    void *context = zmq_ctx_new();
    int status = LK_EXIT_USAGE;
    if (lk_connection_open(&link, context, ZMQ_DEALER, endpoint, &keys.options, &error))
        status = ask(&link, request, timeout_s, show, &error) ? EXIT_SUCCESS : EXIT_FAILURE;
    if (status != EXIT_SUCCESS)
        lk_log(LK_ERROR, "%s", error.text);
    lk_connection_close(&link);
    lk_context_end(context);
    return status;
}
