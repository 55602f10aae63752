/* Defines each `lk_setting_type` of table.h: how it reads a libconfig value and prints JSON. */
#include <stdlib.h>
#include <sys/un.h>

#include "daemon/config/table.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/util/text.h"

_Static_assert(sizeof(lk_metric) == sizeof(int), "choices are stored as ints");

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

static bool read_bool(const lk_setting *setting, const config_setting_t *value, void *to)
{
    (void)setting;
    *(bool *)to = config_setting_get_bool(value);
    return config_setting_type(value) == CONFIG_TYPE_BOOL;
}

static json_t *bool_to_json(const lk_setting *setting, const void *from)
{
    (void)setting;
    return json_boolean(*(const bool *)from);
}

static bool read_choice(const lk_setting *setting, const config_setting_t *value, void *to)
{
    *(int *)to = lk_name_find(setting->choices, config_setting_get_string(value));
    return *(int *)to >= 0;
}

static json_t *choice_to_json(const lk_setting *setting, const void *from)
{
    return json_string(setting->choices[*(const int *)from]);
}

/* A switch is a choice between two names, stored as a bool. */
static bool read_switch(const lk_setting *setting, const config_setting_t *value, void *to)
{
    int choice;
    const bool ok = read_choice(setting, value, &choice);
    *(bool *)to = choice == 1;
    return ok;
}

static json_t *switch_to_json(const lk_setting *setting, const void *from)
{
    return json_string(setting->choices[*(const bool *)from]);
}

static bool read_int(const lk_setting *setting, const config_setting_t *value, void *to)
{
    return to_int(value, setting->low, setting->high, to);
}

static json_t *int_to_json(const lk_setting *setting, const void *from)
{
    (void)setting;
    return json_integer(*(const int *)from);
}

static bool read_fraction(const lk_setting *setting, const config_setting_t *value, void *to)
{
    (void)setting;
    double *fraction = to;
    return to_number(value, fraction) && *fraction > 0 && *fraction <= 1;
}

static bool read_real(const lk_setting *setting, const config_setting_t *value, void *to)
{
    double *real = to;
    return to_number(value, real) && *real >= setting->low && *real <= setting->high;
}

static json_t *real_to_json(const lk_setting *setting, const void *from)
{
    (void)setting;
    return json_real(*(const double *)from);
}

static bool read_id(const lk_setting *setting, const config_setting_t *value, void *to)
{
    (void)setting;
    return to_text(value, to, LK_ID_SIZE) && lk_is_id(to);
}

static bool read_path(const lk_setting *setting, const config_setting_t *value, void *to)
{
    /* A leading ~ is refused, because no shell expands it in a settings file. */
    return to_text(value, to, setting->size) && *(const char *)to != '~';
}

/* "" clears the path, so that a channel can do without a file that the top level sets. */
static bool read_optional_path(const lk_setting *setting, const config_setting_t *value, void *to)
{
    memset(to, 0, setting->size);
    return lk_text_equal(config_setting_get_string(value), "") || read_path(setting, value, to);
}

static json_t *text_to_json(const lk_setting *setting, const void *from)
{
    (void)setting;
    return lk_json_text(from);
}

static bool read_endpoint(const lk_setting *setting, const config_setting_t *value, void *to)
{
    (void)setting;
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

static bool read_ring(const lk_setting *setting, const config_setting_t *value, void *to)
{
    double *ring = to;
    return length_of(value) == 2 && to_number(config_setting_get_elem(value, 0), &ring[0]) &&
           to_number(config_setting_get_elem(value, 1), &ring[1]) && ring[0] >= 0 &&
           ring[0] < ring[1] && ring[1] <= setting->high;
}

static json_t *ring_to_json(const lk_setting *setting, const void *from)
{
    (void)setting;
    const double *ring = from;
    return json_pack("[f, f]", ring[0], ring[1]);
}

static bool read_region(const lk_setting *setting, const config_setting_t *value, void *to)
{
    (void)setting;
    lk_region *region = to;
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

static json_t *region_to_json(const lk_setting *setting, const void *from)
{
    (void)setting;
    const lk_region *region = from;
    const lk_rect rect = region->rect;
    if (region->automatic)
        return json_string("auto");
    return rect.rows ? json_pack("[i, i, i, i]", rect.row, rect.col, rect.rows, rect.cols)
                     : json_array();
}

static bool to_shape(const config_setting_t *value, lk_shape *shape)
{
    return length_of(value) == 2 &&
           to_int(config_setting_get_elem(value, 0), 1, LK_MAX_SIDE, &shape->rows) &&
           to_int(config_setting_get_elem(value, 1), 1, LK_MAX_SIDE, &shape->cols);
}

static bool read_shapes(const lk_setting *setting, const config_setting_t *value, void *to)
{
    (void)setting;
    lk_shapes *shapes = to;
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

static bool read_networks(const lk_setting *setting, const config_setting_t *value, void *to)
{
    (void)setting;
    lk_networks *networks = to;
    *networks = (lk_networks){.count = count_texts(value)};
    bool ok = networks->count >= 0 && networks->count <= LK_MAX_PEERS;
    for (int i = 0; ok && i < networks->count; i++)
        ok = lk_network_parse(&networks->at[i], text_at(value, i));
    return ok;
}

static bool read_keys(const lk_setting *setting, const config_setting_t *value, void *to)
{
    (void)setting;
    lk_keys *keys = to;
    *keys = (lk_keys){.count = count_texts(value)};
    bool ok = keys->count >= 0 && keys->count <= LK_MAX_PEERS;
    for (int i = 0; ok && i < keys->count; i++)
        ok = lk_key_parse(keys->at[i], text_at(value, i));
    return ok;
}

static bool read_stages(const lk_setting *setting, const config_setting_t *value, void *to)
{
    unsigned *stages = to;
    *stages = 0;
    for (int i = 0; i < count_texts(value); i++) {
        const int stage = lk_name_find(setting->choices, text_at(value, i));
        if (stage < 0)
            return false;
        *stages |= 1U << stage;
    }
    return count_texts(value) >= 0;
}

/* Writes `text` to `name` in upper case and without HIERARCH. Returns whether it is usable. */
static bool to_card_name(const char *text, char name[LK_CARD_NAME_SIZE])
{
    static const char prefix[] = "HIERARCH ";
    const size_t skipped = strncasecmp(text, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
    snprintf(name, LK_CARD_NAME_SIZE, "%s", text + skipped);
    lk_text_to_upper(name);
    return lk_card_name_is_usable(text);
}

static bool read_card_names(const lk_setting *setting, const config_setting_t *value, void *to)
{
    (void)setting;
    lk_card_names *names = to;
    *names = (lk_card_names){.count = count_texts(value)};
    bool ok = names->count >= 0 && names->count <= LK_MAX_GROUP_BY;
    for (int i = 0; ok && i < names->count; i++)
        ok = text_at(value, i) && to_card_name(text_at(value, i), names->at[i]);
    return ok;
}

static json_t *card_names_to_json(const lk_setting *setting, const void *from)
{
    (void)setting;
    const lk_card_names *names = from;
    json_t *list = json_array();
    for (int i = 0; i < names->count; i++)
        json_array_append_new(list, json_string(names->at[i]));
    return list;
}

const lk_setting_type lk_type_bool = {read_bool, "true or false", bool_to_json, false};
const lk_setting_type lk_type_switch = {read_switch, "", switch_to_json, true};
const lk_setting_type lk_type_choice = {read_choice, "", choice_to_json, true};
const lk_setting_type lk_type_int = {read_int, "a whole number", int_to_json, false};
const lk_setting_type lk_type_fraction = {read_fraction, "a number above 0, up to 1 (70% is 0.7)",
                                          real_to_json, false};
const lk_setting_type lk_type_id = {read_id, LK_ID_RULE, NULL, true};
const lk_setting_type lk_type_folder = {
    read_path, "a folder's path, of under 1024 bytes and not starting with ~", NULL, true};
const lk_setting_type lk_type_endpoint = {
    read_endpoint, "tcp://HOST:PORT, or ipc://PATH with a path of at most 107 bytes", NULL, true};
const lk_setting_type lk_type_ring = {read_ring, "[inner, outer], with inner below outer",
                                      ring_to_json, false};
const lk_setting_type lk_type_region = {
    read_region, "[first row, first column, rows, columns], \"auto\", or [] for none",
    region_to_json, false};
const lk_setting_type lk_type_image = {
    read_optional_path, "the path of a FITS or SER file, not starting with ~, or \"\" for none",
    text_to_json, true};
const lk_setting_type lk_type_shapes = {
    read_shapes, "a list of up to 8 [rows, columns], such as ([2160, 2560])", NULL, false};
const lk_setting_type lk_type_real = {read_real, "a number", real_to_json, false};
const lk_setting_type lk_type_networks = {
    read_networks, "a list of up to 32 numeric addresses, such as [\"10.0.0.5\", \"10.1.0.0/16\"]",
    NULL, false};
const lk_setting_type lk_type_keys = {
    read_keys, "a list of up to 32 public keys, each the 40 characters that `lucky keygen` prints",
    NULL, false};
const lk_setting_type lk_type_key_file = {
    read_path, "the path of a .key file from `lucky keygen`, not starting with ~", NULL, true};
const lk_setting_type lk_type_stages = {
    read_stages, "a list of quoted names in brackets, each of which is ", NULL, false};
const lk_setting_type lk_type_card_names = {
    read_card_names, "a list of up to 8 names of header cards, or [] for none", card_names_to_json,
    false};

void lk_setting_describe(const lk_setting *setting, char *text, size_t size)
{
    lk_append(text, size, "%s", setting->type->allowed);
    if (setting->choices)
        lk_append_names(text, size, setting->choices);
    if (setting->high > 0)
        lk_append(text, size, ", from %.10g to %.10g", setting->low, setting->high);
}
