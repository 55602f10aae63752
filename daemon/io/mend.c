#include "daemon/io/mend.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/common.h"

enum { UNIT = 6 /* the length of \u00e9, which is also the most that one byte becomes */ };

typedef struct mender {
    const char *at, *end; /* with a zero at the end, and perhaps others before it */
    char *to;
    int depth;
} mender;

static void copy(mender *self, size_t length)
{
    self->to = mempcpy(self->to, self->at, length);
    self->at += length;
}

static void replace(mender *self, size_t length, const char *with)
{
    self->to = stpcpy(self->to, with);
    self->at += length;
}

/* Whether Jansson made anything. Takes it. */
static bool was_made(json_t *json)
{
    const bool made = json != NULL;
    json_decref(json);
    return made;
}

static bool is_value(const char *text, size_t length)
{
    return was_made(json_loadb(text, length, JSON_DECODE_ANY, NULL));
}

/* Whether the first character that is not a space is among `marks`. */
static bool comes_next(const char *at, const char *marks)
{
    at += strspn(at, " \t\r\n");
    return *at && strchr(marks, *at);
}

/* The number in a \u escape, or -1. */
static long unit_at(const char *at)
{
    char digits[5];
    return at[0] == '\\' && at[1] == 'u' && snprintf(digits, sizeof digits, "%.4s", at + 2) == 4 &&
                   strspn(digits, "0123456789abcdefABCDEF") == 4
               ? strtol(digits, NULL, 16)
               : -1;
}

/* Finds the closing quote, or else the end of the text. */
static const char *measure_string(const mender *self, bool *escaped)
{
    const char *at = self->at + 1;
    for (*escaped = true; at < self->end && *at != '"'; at++) {
        if (*at != '\\')
            continue;
        if (!*escaped && at[1] == '"' && comes_next(at + 2, ",]}"))
            return at + 1; /* "C:\data\" */
        if (at[1] && strchr("\"\\/bfnrt", at[1]))
            at++;
        else if (unit_at(at) < 0)
            *escaped = false;
    }
    return at;
}

static void mend_escape(mender *self)
{
    const long unit = unit_at(self->at);
    if (unit == 0)
        replace(self, UNIT, " ");
    else if ((unit & ~0x7ff) != 0xd800)
        copy(self, 2);
    else if (unit < 0xdc00 && (unit_at(self->at + UNIT) & ~0x3ff) == 0xdc00)
        copy(self, UNIT + 2);
    else
        replace(self, 1, "\\\\");
}

static void mend_character(mender *self)
{
    const unsigned char first = *self->at;
    const size_t length = first < 0xc0 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    if (first >= ' ' && first != '"' && first != '\\' &&
        (first < 0x80 || was_made(json_stringn(self->at, strnlen(self->at, length))))) {
        copy(self, length);
        return;
    }
    char escape[UNIT + 1];
    snprintf(escape, sizeof escape, "\\u%04x", first ? first : ' ');
    replace(self, 1, escape);
}

static void mend_string(mender *self)
{
    bool escaped;
    const char *close = measure_string(self, &escaped);
    const size_t length = close - self->at + 1;
    if (close < self->end && self->depth == 1 && !comes_next(close + 1, ":") &&
        !is_value(self->at, length)) {
        replace(self, length, "{}");
        return;
    }
    copy(self, 1);
    while (self->at < close)
        (escaped && *self->at == '\\' ? mend_escape : mend_character)(self);
    copy(self, close < self->end);
}

static void mend_token(mender *self)
{
    const size_t word = strcspn(self->at, "\"{}[]:, \t\r\n");
    self->depth += (*self->at == '{' || *self->at == '[') - (*self->at == '}' || *self->at == ']');
    if (*self->at == '"')
        mend_string(self);
    else if (!*self->at)
        replace(self, 1, "?"); /* so that the text stays wrong, rather than ending here */
    else if (*self->at == ',' && comes_next(self->at + 1, "]}"))
        replace(self, 1, "");
    else if (word > 0 && self->depth > 0 && !is_value(self->at, word))
        replace(self, word, "{}");
    else
        copy(self, LK_MAX(word, 1));
}

char *lk_json_mend(const char *text, size_t size)
{
    char *given = calloc(size + 1, 1), *mended = given ? malloc(UNIT * size + 1) : NULL;
    if (mended) {
        mender self = {.at = memcpy(given, text, size), .end = given + size, .to = mended};
        while (self.at < self.end)
            mend_token(&self);
        *self.to = '\0';
    }
    free(given);
    return mended;
}
