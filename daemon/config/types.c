/*
 * Reads, describes and prints a value of each `lk_setting_type`. table.h declares these functions.
 * The `to_` and `read_` functions return false for a value that is not allowed, and may then leave
 * their result invalid.
 */
#include <ctype.h>
#include <stdlib.h>
#include <sys/un.h>
#include <time.h>

#include "daemon/config/syntax.h"
#include "daemon/config/table.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/util/text.h"

_Static_assert(sizeof(lk_metric) == sizeof(int), "choices are stored as ints");

/* How a value is written, as far as quotes are concerned. */
typedef enum value_form { UNQUOTED, STRING, NAME_LIST, OTHER } value_form;

static const struct {
    value_form form;
    const char *allowed; /* the words after "must be"; the choices or the range are appended */
} types[] = {
    [LK_TYPE_BOOL] = {UNQUOTED, "true or false"},
    [LK_TYPE_SWITCH] = {STRING, ""},
    [LK_TYPE_CHOICE] = {STRING, ""},
    [LK_TYPE_INT] = {UNQUOTED, "a whole number"},
    [LK_TYPE_REAL] = {UNQUOTED, "a number"},
    [LK_TYPE_FRACTION] = {UNQUOTED, "a number above 0, up to 1 (70% is 0.7)"},
    [LK_TYPE_TIME_OF_DAY] = {STRING, "a time in UTC, from \"00:00\" to \"23:59\""},
    [LK_TYPE_ID] = {STRING, LK_ID_RULE},
    [LK_TYPE_FOLDER] = {STRING, "a folder's path, of under 1024 bytes and not starting with ~"},
    [LK_TYPE_KEY_FILE] = {STRING,
                          "the path of a .key file from `lucky keygen`, not starting with ~"},
    [LK_TYPE_IMAGE] = {STRING,
                       "the path of a FITS or SER file, not starting with ~, or \"\" for none"},
    [LK_TYPE_ENDPOINT] = {STRING,
                          "tcp://HOST:PORT, or ipc://PATH with a path of at most 107 bytes"},
    [LK_TYPE_RING] = {UNQUOTED, "[inner, outer], with inner below outer"},
    [LK_TYPE_REGION] = {OTHER,
                        "[first row, first column, rows, columns], \"auto\", or [] for none"},
    [LK_TYPE_SHAPES] = {OTHER, "a list of up to 8 [rows, columns], such as ([2160, 2560])"},
    [LK_TYPE_NETWORKS] =
        {OTHER, "a list of up to 32 numeric addresses, such as [\"10.0.0.5\", \"10.1.0.0/16\"]"},
    [LK_TYPE_KEYS] =
        {OTHER,
         "a list of up to 32 public keys, each the 40 characters that `lucky keygen` prints"},
    [LK_TYPE_STAGES] = {NAME_LIST, "a list of quoted names in brackets, each of which is "},
    [LK_TYPE_CARD_NAMES] = {NAME_LIST, "a list of up to 8 names of header cards, or [] for none"},
};

/* libconfig's own conversions would turn 0.9 into the integer 0, or not find the real 1. */
static bool to_number(const config_setting_t *value, double *number)
{
    if (!value || !config_setting_is_number(value))
        return false;
    *number = config_setting_type(value) == CONFIG_TYPE_FLOAT
                  ? config_setting_get_float(value)
                  : (double)config_setting_get_int64(value);
    return true;
}

static bool to_int(const config_setting_t *value, double low, double high, int *to)
{
    double number;
    if (!to_number(value, &number) || number != floor(number) || number < low || number > high)
        return false;
    *to = (int)number;
    return true;
}

/* Returns the length of a list, or -1 for any other value. */
static int length_of(const config_setting_t *value)
{
    return config_setting_is_list(value) ? config_setting_length(value) : -1;
}

static bool to_text(const config_setting_t *value, char *to, size_t size)
{
    const char *text = config_setting_get_string(value);
    if (!text || !*text || strlen(text) >= size)
        return false;
    memset(to, 0, size); /* A reload compares settings byte by byte. */
    snprintf(to, size, "%s", text);
    return true;
}

/* A leading ~ is refused, because no shell expands it in a settings file. */
static bool read_path(const config_setting_t *value, char *to, size_t size)
{
    return to_text(value, to, size) && to[0] != '~';
}

static bool read_time_of_day(const char *text, int *minutes)
{
    struct tm parts = {0};
    const bool ok = text && lk_text_equal(strptime(text, "%H:%M", &parts), "");
    *minutes = 60 * parts.tm_hour + parts.tm_min;
    return ok;
}

static bool read_endpoint(const config_setting_t *value, char *to)
{
    if (!to_text(value, to, LK_ENDPOINT_SIZE))
        return false;
    const char *path = lk_text_after(to, "ipc://"), *address = lk_text_after(to, "tcp://");
    if (path)
        return *path && strlen(path) < sizeof((struct sockaddr_un){0}.sun_path);
    if (!address || strchr(address, ' '))
        return false;

    const char *colon = strrchr(address, ':');
    if (!colon || colon == address || colon[1 + strspn(colon + 1, "0123456789")] != '\0')
        return false;
    const long port = strtol(colon + 1, NULL, 10);
    return port >= 1 && port <= UINT16_MAX;
}

static bool read_ring(const config_setting_t *value, double high, double ring[2])
{
    return length_of(value) == 2 && to_number(config_setting_get_elem(value, 0), &ring[0]) &&
           to_number(config_setting_get_elem(value, 1), &ring[1]) && ring[0] >= 0 &&
           ring[0] < ring[1] && ring[1] <= high;
}

static bool read_region(const config_setting_t *value, lk_region *region)
{
    lk_rect *rect = &region->rect;
    const double max_side = LK_MAX_SIDE;
    *region = (lk_region){.automatic = lk_text_equal(config_setting_get_string(value), "auto")};
    return region->automatic || length_of(value) == 0 ||
           (length_of(value) == 4 &&
            to_int(config_setting_get_elem(value, 0), 0, max_side, &rect->row) &&
            to_int(config_setting_get_elem(value, 1), 0, max_side, &rect->col) &&
            to_int(config_setting_get_elem(value, 2), 1, max_side - rect->row, &rect->rows) &&
            to_int(config_setting_get_elem(value, 3), 1, max_side - rect->col, &rect->cols));
}

static bool to_shape(const config_setting_t *value, lk_shape *shape)
{
    return length_of(value) == 2 &&
           to_int(config_setting_get_elem(value, 0), 1, LK_MAX_SIDE, &shape->rows) &&
           to_int(config_setting_get_elem(value, 1), 1, LK_MAX_SIDE, &shape->cols);
}

static bool read_shapes(const config_setting_t *value, lk_shapes *shapes)
{
    *shapes = (lk_shapes){.count = 1};
    if (to_shape(value, shapes->at)) /* A single shape needs no list around it. */
        return true;
    shapes->count = length_of(value);
    bool ok = shapes->count >= 0 && shapes->count <= LK_MAX_SHAPES;
    for (int i = 0; ok && i < shapes->count; i++)
        ok = to_shape(config_setting_get_elem(value, i), &shapes->at[i]);
    return ok;
}

/* A single string counts as a list of one. Returns -1 if `value` is neither. */
static int count_texts(const config_setting_t *value)
{
    return config_setting_get_string(value) ? 1 : length_of(value);
}

static const char *text_at(const config_setting_t *value, int i)
{
    return length_of(value) < 0 ? config_setting_get_string(value)
                                : config_setting_get_string_elem(value, i);
}

static bool read_networks(const config_setting_t *value, lk_networks *networks)
{
    *networks = (lk_networks){.count = count_texts(value)};
    bool ok = networks->count >= 0 && networks->count <= LK_MAX_PEERS;
    for (int i = 0; ok && i < networks->count; i++)
        ok = lk_network_parse(&networks->at[i], text_at(value, i));
    return ok;
}

static bool read_keys(const config_setting_t *value, lk_keys *keys)
{
    *keys = (lk_keys){.count = count_texts(value)};
    bool ok = keys->count >= 0 && keys->count <= LK_MAX_PEERS;
    for (int i = 0; ok && i < keys->count; i++)
        ok = lk_key_parse(keys->at[i], text_at(value, i));
    return ok;
}

static bool read_stages(const config_setting_t *value, const char *const *names, unsigned *stages)
{
    *stages = 0;
    for (int i = 0; i < count_texts(value); i++) {
        const int stage = lk_name_find(names, text_at(value, i));
        if (stage < 0)
            return false;
        *stages |= 1U << stage;
    }
    return count_texts(value) >= 0;
}

static bool read_card_names(const config_setting_t *value, lk_card_names *names)
{
    *names = (lk_card_names){.count = count_texts(value)};
    bool ok = names->count >= 0 && names->count <= LK_MAX_GROUP_BY;
    for (int i = 0; ok && i < names->count; i++)
        ok = text_at(value, i) && lk_card_clean_name(text_at(value, i), names->at[i]);
    return ok;
}

static bool read_value(const lk_setting *setting, const config_setting_t *value, void *to)
{
    const char *text = config_setting_get_string(value);
    double *real = to;
    switch (setting->type) {
    case LK_TYPE_BOOL:
        *(bool *)to = config_setting_get_bool(value);
        return config_setting_type(value) == CONFIG_TYPE_BOOL;
    case LK_TYPE_SWITCH:
        *(bool *)to = lk_text_equal(text, setting->choices[1]);
        return lk_name_find(setting->choices, text) >= 0;
    case LK_TYPE_CHOICE:
        *(int *)to = lk_name_find(setting->choices, text);
        return *(int *)to >= 0;
    case LK_TYPE_INT:
        return to_int(value, setting->low, setting->high, to);
    case LK_TYPE_REAL:
        return to_number(value, real) && *real >= setting->low && *real <= setting->high;
    case LK_TYPE_FRACTION:
        return to_number(value, real) && *real > 0 && *real <= 1;
    case LK_TYPE_TIME_OF_DAY:
        return read_time_of_day(text, to);
    case LK_TYPE_ID:
        return to_text(value, to, LK_ID_SIZE) && lk_is_id(to);
    case LK_TYPE_FOLDER:
    case LK_TYPE_KEY_FILE:
        return read_path(value, to, setting->size);
    case LK_TYPE_IMAGE: /* With "" a channel does without a file that the top level sets. */
        memset(to, 0, setting->size);
        return lk_text_equal(text, "") || read_path(value, to, setting->size);
    case LK_TYPE_ENDPOINT:
        return read_endpoint(value, to);
    case LK_TYPE_RING:
        return read_ring(value, setting->high, to);
    case LK_TYPE_REGION:
        return read_region(value, to);
    case LK_TYPE_SHAPES:
        return read_shapes(value, to);
    case LK_TYPE_NETWORKS:
        return read_networks(value, to);
    case LK_TYPE_KEYS:
        return read_keys(value, to);
    case LK_TYPE_STAGES:
        return read_stages(value, setting->choices, to);
    case LK_TYPE_CARD_NAMES:
        return read_card_names(value, to);
    }
    return false;
}

static json_t *region_to_json(const lk_region *region)
{
    const lk_rect rect = region->rect;
    if (region->automatic)
        return json_string("auto");
    return rect.rows ? json_pack("[i, i, i, i]", rect.row, rect.col, rect.rows, rect.cols)
                     : json_array();
}

static json_t *card_names_to_json(const lk_card_names *names)
{
    json_t *list = json_array();
    for (int i = 0; i < names->count; i++)
        json_array_append_new(list, json_string(names->at[i]));
    return list;
}

json_t *lk_setting_to_json(const lk_setting *setting, const void *from)
{
    const double *reals = from;
    switch (setting->type) {
    case LK_TYPE_BOOL:
        return json_boolean(*(const bool *)from);
    case LK_TYPE_SWITCH:
        return json_string(setting->choices[*(const bool *)from]);
    case LK_TYPE_CHOICE:
        return json_string(setting->choices[*(const int *)from]);
    case LK_TYPE_INT:
        return json_integer(*(const int *)from);
    case LK_TYPE_REAL:
    case LK_TYPE_FRACTION:
        return json_real(reals[0]);
    case LK_TYPE_IMAGE:
        return lk_json_text(from);
    case LK_TYPE_RING:
        return json_pack("[f, f]", reals[0], reals[1]);
    case LK_TYPE_REGION:
        return region_to_json(from);
    case LK_TYPE_CARD_NAMES:
        return card_names_to_json(from);
    default:
        return NULL;
    }
}

void lk_setting_describe(const lk_setting *setting, char *text, size_t size)
{
    lk_append(text, size, "%s", types[setting->type].allowed);
    if (setting->unit)
        lk_append(text, size, " of %s", setting->unit);
    if (setting->choices)
        lk_append_names(text, size, setting->choices);
    if (setting->high > 0)
        lk_append(text, size, ", from %.10g to %.10g", setting->low, setting->high);
}

static bool fail_value(const lk_setting *setting, lk_error *error)
{
    lk_error_set(error, "%s must be ", setting->name);
    lk_setting_describe(setting, error->text, sizeof error->text);
    return false;
}

bool lk_setting_store(const lk_setting *setting, const config_setting_t *value,
                      lk_settings *settings, lk_channel_settings *channel, lk_error *error)
{
    char *base = setting->scope == LK_GLOBAL ? (char *)settings : (char *)channel;
    if (!read_value(setting, value, base + setting->offset)) {
        fail_value(setting, error);
        if (config_setting_get_string(value) && types[setting->type].form == UNQUOTED)
            lk_append(error->text, sizeof error->text, "; it takes no quotes");
        return false;
    }
    if (strcmp(setting->name, "keep") == 0) /* It overrides an inherited keep_count. */
        channel->params.keep_count = 0;
    return true;
}

static config_setting_t *add_value(config_t *config, int type)
{
    return config_setting_add(config_root_setting(config), "value", type);
}

/* Parses wavelet,stack or [wavelet, stack], which is what a shell leaves of a list of names. */
static void add_bare_names(config_setting_t *list, const char *text)
{
    static const char separators[] = "[], ";
    while (*(text += strspn(text, separators))) {
        const size_t length = strcspn(text, separators);
        char name[LK_SETTING_NAME_SIZE];
        snprintf(name, sizeof name, "%.*s", (int)length, text);
        config_setting_set_string_elem(list, -1, name);
        text += length;
    }
}

bool lk_setting_store_text(const lk_setting *setting, const char *text, lk_settings *settings,
                           lk_channel_settings *channel, lk_error *error)
{
    config_t config;
    config_init(&config);
    char *assignment = NULL;
    int line;
    const value_form form = types[setting->type].form;
    const bool is_word = setting->type == LK_TYPE_REGION && isalpha((unsigned char)text[0]);
    if ((form == STRING && text[0] != '"') || is_word)
        config_setting_set_string(add_value(&config, CONFIG_TYPE_STRING), text);
    else if (form == NAME_LIST && isalpha((unsigned char)text[strspn(text, "[ ")]))
        add_bare_names(add_value(&config, CONFIG_TYPE_LIST), text);
    else if (asprintf(&assignment, "value = %s", text) < 0)
        assignment = NULL;

    const bool parsed =
        (!assignment || lk_syntax_parse(&config, assignment, strlen(assignment), &line, error)) &&
        config_setting_length(config_root_setting(&config)) == 1;
    const bool ok = parsed ? lk_setting_store(setting, config_lookup(&config, "value"), settings,
                                              channel, error)
                           : fail_value(setting, error);
    free(assignment);
    config_destroy(&config);
    return ok;
}
