#include "daemon/protocol/lenient_json.h"

#include <stddef.h>
#include <stdlib.h>

#include "daemon/util/text.h"

#define SPACES " \t\r\n"

/*
 * A value that fails to parse is read again, so the work is capped at this many passes over the
 * header. No real sender's mistake needs as many.
 */
enum { MAX_PASSES = 16 };

/* The object that is being parsed: the header itself, its `ndattr`, or another such as `cards`. */
typedef enum scope { HEADER, CARDS, NDATTR } scope;

typedef struct parser {
    char *at, *end;         /* `*end` is a zero byte, and there may be others before it */
    ptrdiff_t budget_bytes; /* how much more Jansson may read */
    /*
     * On the second try a string need not be closed, and `ndattr` runs to the end of the header,
     * whatever braces it holds.
     */
    bool second_try;
    bool broken_cards;
} parser;

static char peek(const char *at)
{
    return at[strspn(at, SPACES)];
}

static bool skip_char(parser *self, char wanted)
{
    self->at += strspn(self->at, SPACES);
    return *self->at == wanted && self->at++;
}

/* Parses the next JSON value, or returns NULL. It blanks out a comma that ends a list. */
static json_t *parse_json(parser *self, scope in)
{
    /* A card's text ends at a zero byte, since senders in C pad their buffers with zeros. */
    const bool may_be_padded = in != HEADER && peek(self->at) == '"';
    const size_t flags =
        JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | (may_be_padded ? JSON_ALLOW_NUL : 0);
    json_t *value = NULL;
    json_error_t read = {0};
    for (int try = 0; try < 2 && !value && self->budget_bytes > 0; try++) {
        char *comma = memrchr(self->at, ',', read.position);
        if (comma && peek(comma + 1) == ']')
            *comma = ' ';
        value = json_loadb(self->at, self->end - self->at, flags, &read);
        self->budget_bytes -= read.position;
    }
    if (value && may_be_padded)
        json_string_set(value, json_string_value(value));
    self->at += value ? read.position : 0;
    return value;
}

/* Returns whether `, "name":` or the end of the object comes next at `at`. */
static bool ends_member(const parser *self, scope in, const char *at)
{
    const char *next = at + strspn(at, "," SPACES);
    if (*next == '}' && in == NDATTR && self->second_try)
        return next + 2 == self->end;
    if (*next == '}')
        return strchr(",}", peek(next + 1)) != NULL;
    const char *quote = *next == '"' && memchr(at, ',', next - at) ? strchr(next + 1, '"') : NULL;
    return quote && peek(quote + 1) == ':';
}

/* Parses a member's value, valid or not. `is_named` is false if no name came before it. */
static json_t *parse_value(parser *self, scope in, bool is_named)
{
    char *start = self->at, *first = start + strspn(start, SPACES);
    const bool needs_quote = *first == '"' && is_named && !self->second_try;
    json_t *value = parse_json(self, in);
    /* areaDetector escapes nothing, so its D:\new holds no line feed. */
    const bool is_path =
        in == NDATTR && json_is_string(value) && strpbrk(json_string_value(value), "\b\f\n\r\t");
    if (value && !is_path &&
        ((in == HEADER && peek(self->at) == ',') || ends_member(self, in, self->at)))
        return value;
    json_decref(value);

    /* An 8-bit attribute comes as a raw byte, so any one byte may be the whole value. */
    self->at = LK_MIN(needs_quote && in != NDATTR ? first + 2 : start + 1, self->end);
    while (self->at < self->end &&
           ((needs_quote && self->at[-1] != '"') || !ends_member(self, in, self->at)))
        self->at += LK_MAX(strspn(self->at, "," SPACES), 1);
    if (in == HEADER) /* A broken field must not swallow the next one. */
        return memmem(start, self->at - start, "\":", 2) ? NULL : json_object();
    if (*first != '"' || self->at - first < 2 || self->at[-1] != '"')
        return json_object();
    self->broken_cards = true;
    self->at[-1] = '\0';
    return lk_json_text_or_latin1(first + 1);
}

/* Parses an object after its opening brace. NOLINTNEXTLINE(misc-no-recursion): one level deep */
static json_t *parse_members(parser *self, scope in)
{
    json_t *object = json_object();
    for (bool ok = object != NULL; ok;) {
        self->at += strspn(self->at, "," SPACES);
        if (skip_char(self, '}'))
            return object;
        json_t *string = parse_json(self, in);
        const char *name = string && skip_char(self, ':') ? json_string_value(string) : NULL;
        json_t *value = NULL;
        if (in == HEADER && name && skip_char(self, '{'))
            value = parse_members(self, strcmp(name, "ndattr") == 0 ? NDATTR : CARDS);
        else if (self->at < self->end && (name || in != HEADER))
            value = parse_value(self, in, name != NULL);
        self->broken_cards |= !name;
        ok = value && (!name || json_object_set(object, name, value) == 0);
        json_decref(value);
        json_decref(string);
    }
    json_decref(object);
    return NULL;
}

json_t *lk_lenient_json_parse(const char *text, size_t size, bool *broken_cards)
{
    char *copy = calloc(size + 1, 1);
    json_t *header = NULL;
    for (int try = 0; copy && !header && try < 2; try++) {
        parser self = {memcpy(copy, text, size), copy + size, MAX_PASSES * (ptrdiff_t)size,
                       .second_try = try > 0};
        json_t *object = skip_char(&self, '{') ? parse_members(&self, HEADER) : NULL;
        header = self.at + strspn(self.at, SPACES) == self.end ? json_incref(object) : NULL;
        json_decref(object);
        *broken_cards = self.broken_cards;
    }
    free(copy);
    return header;
}
