#include "daemon/config/syntax.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "daemon/util/text.h"

/* libconfig takes time in the square of a group's size, and stack in its depth. */
enum { MOST_NAMES = 4096, MOST_DEPTH = 16 };

#define NO_BREAK_SPACE "\xc2\xa0" /* which text copied from a web page is full of */
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define USE_STRAIGHT_QUOTES "use straight double quotes (\"), not single or curly ones"
#define HOW_TO_COMMENT "a comment starts with #"
#define HOW_TO_WRITE "a setting is written name = value; and a group name = { ... };"

typedef struct scan {
    char *at;
    char previous;             /* the last character that was no space or comment */
    char *mark;                /* the latest bracket or other punctuation */
    char *name;                /* the latest setting's, or NULL */
    bool after_name;           /* whether that was the last token */
    int names, depth;          /* so far */
    char open[MOST_DEPTH + 1]; /* the bracket at each depth */
} scan;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static const char digits[] = "0123456789";

/* What word processors and other languages' keyboards put for a quote. */
static bool is_other_quote(const char *text)
{
    static const char *const quotes[] = {"'", "`", "“", "”",  "„",  "‘",
                                         "’", "«", "»", "「", "」", "＂"};
    for (int i = 0; i < LK_LENGTH(quotes); i++)
        if (starts_with(text, quotes[i]))
            return true;
    return false;
}

/* The length of a space that is not ASCII's, or of a character that cannot be seen; or 0. */
static size_t odd_space_length(const char *text)
{
    static const char *const spaces[] = {NO_BREAK_SPACE, BYTE_ORDER_MARK, "\u200b", "\u202f",
                                         "\u3000"};
    for (int i = 0; i < LK_LENGTH(spaces); i++)
        if (starts_with(text, spaces[i]))
            return strlen(spaces[i]);
    return 0;
}

static int word_length(const char *word)
{
    int length = 1;
    while (lk_is_id_character(word[length]) || word[length] == '+')
        length++;
    return length;
}

static bool expects_value(const scan *self)
{
    const bool in_list = self->open[self->depth] == '(' || self->open[self->depth] == '[';
    return strchr(in_list ? "([," : "=:", self->previous) != NULL;
}

static bool skip_string(scan *self, lk_error *error)
{
    char *end = self->at + 1;
    bool curly = false;
    while (*end && *end != '"' && *end != '\n') {
        curly |= (unsigned char)*end > 0x7f && is_other_quote(end);
        end += end[0] == '\\' && end[1] ? 2 : 1;
    }
    if (*end != '"')
        return lk_fail(error, "this string has no closing quote%s",
                       curly ? "; " USE_STRAIGHT_QUOTES : "");
    if (!expects_value(self) && self->previous != '"') /* libconfig would leak it */
        return lk_fail(error, "this string is out of place; " HOW_TO_WRITE);
    self->at = end + 1;
    return true;
}

/* What stands after a number, such as the % of 70% or the unit of 4 GB. */
static bool check_after_number(const scan *self, lk_error *error)
{
    const char *word = self->at;
    char *end;
    const double value = strtod(word, &end);
    const int length = (int)(end - word), more = (int)strspn(end + (*end != '\0'), digits);
    const char *next = end + strspn(end, " \t"), *after = next + (*next ? word_length(next) : 0);
    const bool alone = strchr("=:", self->previous) != NULL;
    if (length == 0 || !expects_value(self))
        return true;
    if (*next == '%')
        return lk_fail(error, "write a share, not a percentage: %g", value / 100);
    if (alone && value != 0 && more == 3 && strchr(", _'", *end))
        return lk_fail(error, "write %.*s%.3s for thousands, or %.*s.%.3s for decimals", length,
                       word, end + 1, length, word, end + 1);
    /* In a list, a comma may part two numbers, but the second would not start 05. */
    if (*end == ',' && more > 0 && (alone || (more > 1 && end[1] == '0')))
        return lk_fail(error, "write a decimal point, not a comma: %.*s.%.*s", length, word, more,
                       end + 1);
    if (isalpha((unsigned char)*next) && !starts_with(end, "L") &&
        !strchr("=:", after[strspn(after, " \t")]))
        return lk_fail(error, "write the number without %.*s; a setting's name gives its unit",
                       word_length(next), next);
    if (!alone && next > end && isdigit((unsigned char)*next))
        return lk_fail(error, "put commas between the numbers of a list");
    return true;
}

static bool check_number(const scan *self, int length, lk_error *error)
{
    char *word = self->at;
    char *end;
    if (!check_after_number(self, error))
        return false;
    const long long value = strtoll(word, &end, strncasecmp(word, "0x", 2) == 0 ? 16 : 10);
    if (end != word + length)
        return true;
    if (value < INT_MIN || value > INT_MAX) {
        /* libconfig would wrap it round. This is out of range too, and its setting will say so. */
        memset(word, '0', length);
        word[0] = '1';
        word[1] = 'e';
        word[length - 2] = '9';
    }
    return true;
}

static bool check_bare_value(const char *word, int length, lk_error *error)
{
    static const char *const truths[] = {"true", "false", "yes", "no", "on", "off"};
    for (int i = 0; i < LK_LENGTH(truths); i++)
        if ((int)strlen(truths[i]) == length && strncasecmp(word, truths[i], length) == 0)
            return i < 2 || lk_fail(error, "write %s, not %.*s", truths[i % 2], length, word);
    return lk_fail(error, "text needs double quotes: \"%.*s\"", (int)strcspn(word, ";,}]) \t\n"),
                   word);
}

/* Whether what follows an = is already the end of the setting, or the next one. */
static bool lacks_value(const scan *self)
{
    if (!self->name || !strchr("=:", self->previous))
        return false;
    if (!isalpha((unsigned char)*self->at))
        return strchr(";,)]}", *self->at) != NULL; /* which finds the end of the text too */
    const char *after = self->at + word_length(self->at);
    after += strspn(after, " \t");
    return strspn(after, "=:") > 0 && !starts_with(after, "://") &&
           memchr(self->name, '\n', self->at - self->name);
}

/* Goes back to the name, since the token that shows the fault may be lines further on. */
static bool check_has_value(scan *self, lk_error *error)
{
    const bool lacks_equals = self->after_name && *self->at != '=' && *self->at != ':';
    if ((!lacks_equals && !lacks_value(self)) || (unsigned char)*self->at > 0x7f)
        return true;
    self->at = self->name;
    return lk_fail(error, "%.*s %s", word_length(self->name), self->name,
                   lacks_equals ? "has no = after it; " HOW_TO_COMMENT ", " HOW_TO_WRITE
                                : "has no value; give it one, or leave it out");
}

/* Such as 10.0.0.5, which starts like a number. */
static bool has_two_points(const char *word, int length)
{
    return memchr(word, '.', length) != memrchr(word, '.', length);
}

static bool skip_word(scan *self, lk_error *error)
{
    char *word = self->at;
    const int length = word_length(word);
    const bool is_text =
        isalpha((unsigned char)*word) || *word == '/' || has_two_points(word, length);
    if (is_text ? expects_value(self) && !check_bare_value(word, length, error)
                : !check_number(self, length, error))
        return false;
    self->after_name = is_text && !expects_value(self);
    if (self->after_name)
        self->name = word;
    const char *dot = memchr(word, '.', length);
    if (self->after_name && dot && strspn(word + length + strspn(word + length, " \t"), "=:") > 0)
        return lk_fail(error, "write %.*s in its group: %.*s = { %.*s = ...; };", length, word,
                       (int)(dot - word), word, (int)(word + length - dot - 1), dot + 1);
    self->at += length;
    return true;
}

static bool open_bracket(scan *self, lk_error *error)
{
    if (self->depth == MOST_DEPTH)
        return lk_fail(error, "brackets are nested more than %d deep", MOST_DEPTH);
    self->open[++self->depth] = *self->at;
    if (*self->at == '[')
        *self->at = '(';
    return true;
}

static bool close_bracket(scan *self, lk_error *error)
{
    const char mark = *self->at;
    if (self->open[self->depth] != (mark == ')' ? '(' : mark == ']' ? '[' : '{'))
        return lk_fail(error, "this %c closes no bracket of its kind", mark);
    self->depth--;
    if (mark == ']')
        *self->at = ')';
    if (mark != '}' && self->previous == ',') /* as is left when the last item is commented out */
        *self->mark = ' ';
    return true;
}

static bool check_mark(const scan *self, lk_error *error)
{
    const char mark = *self->at;
    if (mark == '[' && !expects_value(self))
        return lk_fail(error, "there are no [sections]; " HOW_TO_WRITE);
    if (mark == '%' || mark == '!' || (mark == ';' && strchr(";{", self->previous)))
        return lk_fail(error, "this %c is out of place; " HOW_TO_COMMENT, mark);
    if (starts_with(self->at, "*/"))
        return lk_fail(error, "this */ closes no comment; comments cannot be nested");
    if (mark == '=' && self->previous == '=')
        return lk_fail(error, "write one =, not two");
    if (mark == '~')
        return lk_fail(error, "write the path in full and in double quotes, without ~");
    if (mark == '@') /* relative to the working folder, and fatal if it names one */
        return lk_fail(error, "@include is not supported; keep the settings in one file");
    if (is_other_quote(self->at))
        return lk_fail(error, USE_STRAIGHT_QUOTES);
    if (iscntrl((unsigned char)mark))
        return lk_fail(error, "this line holds the control character 0x%02x; retype it", mark);
    if ((unsigned char)mark > 0x7f)
        return lk_fail(error, "outside quotes and comments use plain ASCII; retype the spaces and "
                              "punctuation on this line");
    return true;
}

static bool skip_mark(scan *self, lk_error *error)
{
    const char mark = *self->at;
    if (!check_mark(self, error))
        return false;
    if (strchr("=:", mark) && ++self->names > MOST_NAMES)
        return lk_fail(error, "more than %d settings", MOST_NAMES);

    if (strchr("([{", mark) ? !open_bracket(self, error)
                            : strchr(")]}", mark) && !close_bracket(self, error))
        return false;
    self->after_name = false;
    self->mark = self->at++;
    return true;
}

/* Steps over one token, or stays on it if it is wrong. */
static bool skip_token(scan *self, lk_error *error)
{
    if (isspace((unsigned char)*self->at)) {
        self->at++;
    } else if (odd_space_length(self->at)) {
        memset(self->at, ' ', odd_space_length(self->at));
    } else if (*self->at == '#' || starts_with(self->at, "//")) {
        self->at += strcspn(self->at, "\n");
    } else if (starts_with(self->at, "/*")) {
        char *end = strstr(self->at + 2, "*/");
        if (!end) /* libconfig would drop the rest of the file without a word */
            return lk_fail(error, "this comment is never closed with */");
        self->at = end + 2;
    } else if (!check_has_value(self, error)) {
        return false;
    } else {
        const char first = *self->at;
        const bool ok = first == '"' ? skip_string(self, error)
                        : lk_is_id_character(first) || first == '+' || first == '/'
                            ? skip_word(self, error)
                            : skip_mark(self, error);
        self->previous = first;
        return ok;
    }
    return true;
}

static int line_at(const char *text, const char *at)
{
    int line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return line;
}

/* libconfig takes a lone CR for a space, so a comment would run on to the end of the file. */
static void mend_line_ends(char *text)
{
    for (char *at = text; (at = strchr(at, '\r'));) {
        const size_t length = strspn(at, "\r");
        memset(at, at[length] == '\n' ? ' ' : '\n', length);
        at += length;
    }
}

static bool parse_copy(config_t *config, char *text, int *line, lk_error *error)
{
    scan state = {.at = text, .previous = ';'};
    bool ok = true;
    while (ok && *state.at)
        ok = skip_token(&state, error);
    if (!ok || !check_has_value(&state, error)) {
        *line = line_at(text, state.at);
        return false;
    }
    if (config_read_string(config, text))
        return true;
    /* It finds some faults only at the very end, past the line end that we added. */
    *line = LK_MIN(config_error_line(config), line_at(text, state.at - 1));
    if (strstr(config_error_text(config), "duplicate"))
        return lk_fail(error, "duplicate setting name: it was given before; leave one out, or for "
                              "a group, put all its members in the first { ... }");
    if (state.depth > 0)
        return lk_fail(error, "a %c is never closed", state.open[state.depth]);
    return lk_fail(error, "%s; " HOW_TO_WRITE, config_error_text(config));
}

bool lk_syntax_parse(config_t *config, const char *text, size_t size, int *line, lk_error *error)
{
    const char *zero = memchr(text, '\0', size);
    *line = zero ? line_at(text, zero) : 1;
    if (zero)
        return lk_fail(error, "the file holds zero bytes, as UTF-16 does; save it as UTF-8");

    /* The newline ends a comment on the last line. */
    char *copy;
    if (asprintf(&copy, "%.*s\n", (int)size, text) < 0)
        return lk_fail_memory(error);
    mend_line_ends(copy);
    const bool ok = parse_copy(config, copy, line, error);
    free(copy);
    return ok;
}
