/*
 * The two symbols that the Python package's library exports. They keep the C code from depending on
 * the process that loaded it, or changing it: nothing is printed, no signal is caught, and the
 * process's locale does not matter.
 */
#include <locale.h>
#include <stdlib.h>

#include "daemon/formats/fits/memory_file.h"
#include "daemon/util/log.h"
#include "tools/python/library/archive.h"
#include "tools/python/library/arrays.h"

#pragma GCC visibility push(default)
void luckyd_call(lk_call *call);
void luckyd_free(void *memory);
#pragma GCC visibility pop

static const struct {
    const char *name;
    lk_call_function *run;
} functions[] = {
    {"rank", lk_call_rank},
    {"combine", lk_call_combine},
    {"denoise", lk_call_denoise},
    {"list_bursts", lk_call_list_bursts},
    {"read_manifest", lk_call_read_manifest},
    {"find_products", lk_call_find_products},
    {"read_frames", lk_call_read_frames},
};

static json_t *run(lk_call *call, lk_error *error)
{
    json_t *arguments = json_loads(call->arguments, 0, NULL), *result = NULL;
    lk_error_set(error, "the library is of another version, and cannot %s", call->function);
    for (int i = 0; i < LK_LENGTH(functions); i++)
        if (strcmp(functions[i].name, call->function) == 0)
            result = functions[i].run(call, arguments, error);
    json_decref(arguments);
    return result;
}

static void keep_message(void *log, lk_log_level level, const char *message)
{
    json_array_append_new(log, json_pack("[b, o]", level != LK_INFO, lk_json_text(message)));
}

void luckyd_call(lk_call *call)
{
    const locale_t plain = newlocale(LC_ALL_MASK, "C", NULL), former = uselocale(plain);
    json_t *log = json_array(); /* of [whether it is a warning, text] */
    lk_memory_file_avoid_signals();
    lk_log_redirect(keep_message, log);
    lk_error error;
    json_t *result = run(call, &error);
    lk_log_redirect(NULL, NULL);

    json_t *reply = result ? json_pack("{s:o, s:o}", "log", log, "result", result)
                           : json_pack("{s:o, s:o}", "log", log, "error", lk_json_text(error.text));
    call->reply = reply ? lk_json_dump(reply) : NULL;
    json_decref(reply);
    uselocale(former);
    freelocale(plain);
}

void luckyd_free(void *memory)
{
    free(memory);
}
