#include "daemon/protocol/lenient_json.h"

#include <stddef.h>
#include <stdlib.h>

#include "daemon/util/text.h"

#define SPACES " \t\r\n"

/* A value that fails to parse is read again. No sender's mistake takes this many passes in all. */
enum { MOST_PASSES = 16 };

typedef enum scope { HEADER, CARDS, NDATTR } scope;

typedef struct mender {
    char *at, *end; /* with a zero at the end, and perhaps others before it */
    ptrdiff_t budget_bytes;
    /* Then a string need not be closed, and `ndattr` runs to the end, whatever braces it holds. */
    bool second_try;
    bool broken_cards;
} mender;

static char next_mark(const char *at)
{
    return at[strspn(at, SPACES)];
}

static bool take_mark(mender *self, char mark)
{
    self->at += strspn(self->at, SPACES);
    return *self->at == mark && self->at++;
}

/* The JSON value that comes next, or NULL. A list may end with a comma, which is blanked out. */
static json_t *take_json(mender *self, scope in)
{
    /* A card's text ends at a zero, as pads a C buffer. */
    const bool may_be_padded = in != HEADER && next_mark(self->at) == '"';
    const size_t flags =
        JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | (may_be_padded ? JSON_ALLOW_NUL : 0);
    json_t *value = NULL;
    json_error_t read = {0};
    for (int try = 0; try < 2 && !value && self->budget_bytes > 0; try++) {
        char *comma = memrchr(self->at, ',', read.position);
        if (comma && next_mark(comma + 1) == ']')
            *comma = ' ';
        value = json_loadb(self->at, self->end - self->at, flags, &read);
        self->budget_bytes -= read.position;
    }
    if (value && may_be_padded)
        json_string_set(value, json_string_value(value));
    self->at += value ? read.position : 0;
    return value;
}

/* Whether `, "name":` or the end of the object comes next. */
static bool ends_member(const mender *self, scope in, const char *at)
{
    const char *next = at + strspn(at, "," SPACES);
    if (*next == '}' && in == NDATTR && self->second_try)
        return next + 2 == self->end;
    if (*next == '}')
        return strchr(",}", next_mark(next + 1)) != NULL;
    const char *quote = *next == '"' && memchr(at, ',', next - at) ? strchr(next + 1, '"') : NULL;
    return quote && next_mark(quote + 1) == ':';
}

static json_t *take_value(mender *self, scope in, bool is_named)
{
    char *start = self->at, *first = start + strspn(start, SPACES);
    const bool needs_quote = *first == '"' && is_named && !self->second_try;
    json_t *value = take_json(self, in);
    /* areaDetector escapes nothing, so its D:\new holds no line feed. */
    const bool is_path =
        in == NDATTR && json_is_string(value) && strpbrk(json_string_value(value), "\b\f\n\r\t");
    if (value && !is_path &&
        ((in == HEADER && next_mark(self->at) == ',') || ends_member(self, in, self->at)))
        return value;
    json_decref(value);

    /* An 8-bit attribute comes as its raw byte, so one of any kind may be all the value. */
    self->at = LK_MIN(needs_quote && in != NDATTR ? first + 2 : start + 1, self->end);
    while (self->at < self->end &&
           ((needs_quote && self->at[-1] != '"') || !ends_member(self, in, self->at)))
        self->at += LK_MAX(strspn(self->at, "," SPACES), 1);
    if (in == HEADER) /* no field may vanish in the one before */
        return memmem(start, self->at - start, "\":", 2) ? NULL : json_object();
    if (*first != '"' || self->at - first < 2 || self->at[-1] != '"')
        return json_object();
    self->broken_cards = true;
    self->at[-1] = '\0';
    return lk_json_text_or_latin1(first + 1);
}

/* From after an object's opening brace. NOLINTNEXTLINE(misc-no-recursion): one level deep */
static json_t *take_members(mender *self, scope in)
{
    json_t *object = json_object();
    for (bool ok = object != NULL; ok;) {
        self->at += strspn(self->at, "," SPACES);
        if (take_mark(self, '}'))
            return object;
        json_t *string = take_json(self, in);
        const char *name = string && take_mark(self, ':') ? json_string_value(string) : NULL;
        json_t *value = NULL;
        if (in == HEADER && name && take_mark(self, '{'))
            value = take_members(self, strcmp(name, "ndattr") == 0 ? NDATTR : CARDS);
        else if (self->at < self->end && (name || in != HEADER))
            value = take_value(self, in, name != NULL);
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
        mender self = {memcpy(copy, text, size), copy + size, MOST_PASSES * (ptrdiff_t)size,
                       .second_try = try > 0};
        json_t *object = take_mark(&self, '{') ? take_members(&self, HEADER) : NULL;
        header = self.at + strspn(self.at, SPACES) == self.end ? json_incref(object) : NULL;
        json_decref(object);
        *broken_cards = self.broken_cards;
    }
    free(copy);
    return header;
}
