#include "daemon/util/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool lk_is_id_character(char c)
{
    return (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-' || c == '.';
}

bool lk_is_id(const char *text)
{
    int length = 0;
    while (lk_is_id_character(text[length]))
        length++;
    return text[length] == '\0' && length > 0 && length < LK_ID_SIZE && text[0] != '.';
}

bool lk_text_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

const char *lk_text_after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

size_t lk_text_trimmed_length(const char *text, size_t length)
{
    while (length > 0 && text[length - 1] == ' ')
        length--;
    return length;
}

void lk_text_to_upper(char *text)
{
    for (; *text; text++)
        *text = (char)toupper((unsigned char)*text);
}

int lk_name_find(const char *const *names, const char *name)
{
    for (int i = 0; name && names[i]; i++)
        if (strcmp(names[i], name) == 0)
            return i;
    return -1;
}

void lk_append(char *text, size_t size, const char *format, ...)
{
    const size_t length = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + length, size - length, format, args);
    va_end(args);
}

void lk_append_names(char *text, size_t size, const char *const *names)
{
    for (int i = 0; names[i]; i++)
        lk_append(text, size, "%s%s", i == 0 ? "" : names[i + 1] ? ", " : " or ", names[i]);
}

json_t *lk_json_text(const char *text)
{
    json_t *json = text ? json_string(text) : json_null();
    char *ascii = json || !text ? NULL : strdup(text);
    if (ascii) {
        for (char *at = ascii; *at; at++)
            if ((unsigned char)*at > 0x7f)
                *at = '?';
        json = json_string(ascii);
        free(ascii);
    }
    return json;
}

json_t *lk_json_text_or_latin1(const char *text)
{
    json_t *json = json_string(text);
    char *utf8 = json ? NULL : malloc(2 * strlen(text) + 1), *end = utf8;
    if (!utf8)
        return json;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at > 0x7f)
            *end++ = (char)(0xc0 | *at >> 6);
        *end++ = (char)(*at > 0x7f ? *at & 0xbf : *at);
    }
    json = json_stringn(utf8, end - utf8);
    free(utf8);
    return json;
}

const char *lk_json_string_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int64_t lk_json_integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

char *lk_json_dump(const json_t *json)
{
    return json_dumps(json, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
}
