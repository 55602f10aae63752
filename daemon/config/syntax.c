#include "daemon/config/syntax.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "daemon/util/text.h"

/* libconfig's time grows with the square of a group's size, and its stack with the depth. */
enum { MAX_SETTINGS = 4096, MAX_DEPTH = 16 };

#define USE_STRAIGHT_QUOTES "use straight double quotes (\"), not single or curly ones"
#define HOW_TO_COMMENT "a comment starts with #"
#define HOW_TO_WRITE "a setting is written name = value; and a group name = { ... };"

typedef struct scanner {
    char *at;
    char previous;            /* the start of the last token, other than a space or comment */
    char *mark;               /* the last bracket or other punctuation */
    char *name;               /* the name of the last setting, or NULL */
    bool after_name;          /* the last token was `name` */
    int setting_count, depth; /* settings seen, and brackets open, so far */
    char open[MAX_DEPTH + 1]; /* the bracket at each depth */
} scanner;

static const char digits[] = "0123456789";

/* Word processors, web pages and other keyboards put these for a quote and for a space. */
static const char *const other_quotes[] = {"'", "`", "“",  "”",  "„",  "‘", "’",
                                           "«", "»", "「", "」", "＂", NULL};
static const char *const other_spaces[] = {"\u00a0", "\u200b",           "\u202f",
                                           "\u3000", LK_BYTE_ORDER_MARK, NULL};

/* Returns the length of the one of `prefixes` with which `text` starts, or 0. */
static size_t prefix_length(const char *text, const char *const *prefixes)
{
    for (; *prefixes; prefixes++)
        if (lk_text_after(text, *prefixes))
            return strlen(*prefixes);
    return 0;
}

static int word_length(const char *word)
{
    int length = 1;
    while (lk_is_id_character(word[length]) || word[length] == '+')
        length++;
    return length;
}

static bool expects_value(const scanner *self)
{
    const bool in_list = self->open[self->depth] == '(' || self->open[self->depth] == '[';
    return strchr(in_list ? "([," : "=:", self->previous) != NULL;
}

static bool skip_string(scanner *self, lk_error *error)
{
    char *end = self->at + 1;
    bool curly = false;
    while (*end && *end != '"' && *end != '\n') {
        curly |= (unsigned char)*end > 0x7f && prefix_length(end, other_quotes);
        end += end[0] == '\\' && end[1] ? 2 : 1;
    }
    if (*end != '"')
        return lk_fail(error, "this string has no closing quote%s",
                       curly ? "; " USE_STRAIGHT_QUOTES : "");
    if (!expects_value(self) && self->previous != '"') /* libconfig would leak the string. */
        return lk_fail(error, "this string is out of place; " HOW_TO_WRITE);
    self->at = end + 1;
    return true;
}

/* Checks what follows a number, such as the % of 70% or the unit of 4 GB. */
static bool check_after_number(const scanner *self, lk_error *error)
{
    const char *word = self->at;
    char *end;
    const double value = strtod(word, &end);
    const int length = (int)(end - word), digits_after = (int)strspn(end + (*end != '\0'), digits);
    const char *next = end + strspn(end, " \t"), *after = next + (*next ? word_length(next) : 0);
    const bool is_scalar = strchr("=:", self->previous) != NULL;
    if (length == 0 || !expects_value(self))
        return true;
    if (*next == '%')
        return lk_fail(error, "write a share, not a percentage: %g", value / 100);
    if (is_scalar && value != 0 && digits_after == 3 && strchr(", _'", *end))
        return lk_fail(error, "write %.*s%.3s for thousands, or %.*s.%.3s for decimals", length,
                       word, end + 1, length, word, end + 1);
    /* In a list a comma may separate two numbers, but the second would not start like 05. */
    if (*end == ',' && digits_after > 0 && (is_scalar || (digits_after > 1 && end[1] == '0')))
        return lk_fail(error, "write a decimal point, not a comma: %.*s.%.*s", length, word,
                       digits_after, end + 1);
    if (isalpha((unsigned char)*next) && !lk_text_after(end, "L") &&
        !strchr("=:", after[strspn(after, " \t")]))
        return lk_fail(error, "write the number without %.*s; a setting's name gives its unit",
                       word_length(next), next);
    if (!is_scalar && next > end && isdigit((unsigned char)*next))
        return lk_fail(error, "put commas between the numbers of a list");
    return true;
}

/*
 * libconfig would wrap an integer beyond 32 bits. This overwrites one with a real such as 1e000090,
 * which is also out of range, so that its setting reports the range.
 */
static void prevent_wrapping(char *word, int length)
{
    char *end;
    const long long value = strtoll(word, &end, strncasecmp(word, "0x", 2) == 0 ? 16 : 10);
    if (end == word + length && (value < INT_MIN || value > INT_MAX)) {
        memset(word, '0', length);
        word[0] = '1';
        word[1] = 'e';
        word[length - 2] = '9';
    }
}

static bool check_bare_value(const char *word, int length, lk_error *error)
{
    static const char *const booleans[] = {"true", "false", "yes", "no", "on", "off"};
    for (int i = 0; i < LK_LENGTH(booleans); i++)
        if ((int)strlen(booleans[i]) == length && strncasecmp(word, booleans[i], length) == 0)
            return i < 2 || lk_fail(error, "write %s, not %.*s", booleans[i % 2], length, word);
    return lk_fail(error, "text needs double quotes: \"%.*s\"", (int)strcspn(word, ";,}]) \t\n"),
                   word);
}

/* Returns whether an = is followed at once by the end of the setting, or by the next setting. */
static bool lacks_value(const scanner *self)
{
    if (!self->name || !strchr("=:", self->previous))
        return false;
    if (!isalpha((unsigned char)*self->at))
        return strchr(";,)]}", *self->at) != NULL; /* `strchr` matches the end of the text too. */
    const char *after = self->at + word_length(self->at);
    after += strspn(after, " \t");
    return strspn(after, "=:") > 0 && !lk_text_after(after, "://") &&
           memchr(self->name, '\n', self->at - self->name);
}

/* On failure it moves back to the setting's name, since the current token may be lines later. */
static bool check_has_value(scanner *self, lk_error *error)
{
    const bool lacks_equals = self->after_name && *self->at != '=' && *self->at != ':';
    if ((!lacks_equals && !lacks_value(self)) || (unsigned char)*self->at > 0x7f)
        return true;
    self->at = self->name;
    return lk_fail(error, "%.*s %s", word_length(self->name), self->name,
                   lacks_equals ? "has no = after it; " HOW_TO_COMMENT ", " HOW_TO_WRITE
                                : "has no value; give it one, or leave it out");
}

/* Recognises text such as 10.0.0.5, which starts like a number. */
static bool has_two_points(const char *word, int length)
{
    return memchr(word, '.', length) != memrchr(word, '.', length);
}

static bool skip_word(scanner *self, lk_error *error)
{
    char *word = self->at;
    const int length = word_length(word);
    const bool is_text =
        isalpha((unsigned char)*word) || *word == '/' || has_two_points(word, length);
    if (is_text ? expects_value(self) && !check_bare_value(word, length, error)
                : !check_after_number(self, error))
        return false;
    if (!is_text)
        prevent_wrapping(word, length);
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

static bool open_bracket(scanner *self, lk_error *error)
{
    if (self->depth == MAX_DEPTH)
        return lk_fail(error, "brackets are nested more than %d deep", MAX_DEPTH);
    self->open[++self->depth] = *self->at;
    if (*self->at == '[')
        *self->at = '(';
    return true;
}

static bool close_bracket(scanner *self, lk_error *error)
{
    const char mark = *self->at;
    if (self->open[self->depth] != (mark == ')' ? '(' : mark == ']' ? '[' : '{'))
        return lk_fail(error, "this %c closes no bracket of its kind", mark);
    self->depth--;
    if (mark == ']')
        *self->at = ')';
    if (mark != '}' && self->previous == ',') /* Commenting out the last item leaves this comma. */
        *self->mark = ' ';
    return true;
}

static bool check_punctuation(const scanner *self, lk_error *error)
{
    const char mark = *self->at;
    if (mark == '[' && !expects_value(self))
        return lk_fail(error, "there are no [sections]; " HOW_TO_WRITE);
    if (mark == '%' || mark == '!' || (mark == ';' && strchr(";{", self->previous)))
        return lk_fail(error, "this %c is out of place; " HOW_TO_COMMENT, mark);
    if (lk_text_after(self->at, "*/"))
        return lk_fail(error, "this */ closes no comment; comments cannot be nested");
    if (mark == '=' && self->previous == '=')
        return lk_fail(error, "write one =, not two");
    if (mark == '~')
        return lk_fail(error, "write the path in full and in double quotes, without ~");
    if (mark == '@') /* libconfig exits the process if it names a folder. */
        return lk_fail(error, "@include is not supported; keep the settings in one file");
    if (prefix_length(self->at, other_quotes))
        return lk_fail(error, USE_STRAIGHT_QUOTES);
    if (iscntrl((unsigned char)mark))
        return lk_fail(error, "this line holds the control character 0x%02x; retype it", mark);
    if ((unsigned char)mark > 0x7f)
        return lk_fail(error, "outside quotes and comments use plain ASCII; retype the spaces and "
                              "punctuation on this line");
    return true;
}

static bool skip_punctuation(scanner *self, lk_error *error)
{
    const char mark = *self->at;
    if (!check_punctuation(self, error))
        return false;
    if (strchr("=:", mark) && ++self->setting_count > MAX_SETTINGS)
        return lk_fail(error, "more than %d settings", MAX_SETTINGS);

    if (strchr("([{", mark) ? !open_bracket(self, error)
                            : strchr(")]}", mark) && !close_bracket(self, error))
        return false;
    self->after_name = false;
    self->mark = self->at++;
    return true;
}

/* Steps over one token. On failure `at` stays on the token. */
static bool skip_token(scanner *self, lk_error *error)
{
    if (isspace((unsigned char)*self->at)) {
        self->at++;
    } else if (prefix_length(self->at, other_spaces)) {
        memset(self->at, ' ', prefix_length(self->at, other_spaces));
    } else if (*self->at == '#' || lk_text_after(self->at, "//")) {
        self->at += strcspn(self->at, "\n");
    } else if (lk_text_after(self->at, "/*")) {
        char *end = strstr(self->at + 2, "*/");
        if (!end) /* libconfig would silently drop the rest of the file. */
            return lk_fail(error, "this comment is never closed with */");
        self->at = end + 2;
    } else if (!check_has_value(self, error)) {
        return false;
    } else {
        const char first = *self->at;
        const bool ok = first == '"' ? skip_string(self, error)
                        : lk_is_id_character(first) || first == '+' || first == '/'
                            ? skip_word(self, error)
                            : skip_punctuation(self, error);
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
static void normalise_line_ends(char *text)
{
    for (char *at = text; (at = strchr(at, '\r'));) {
        const size_t length = strspn(at, "\r");
        memset(at, at[length] == '\n' ? ' ' : '\n', length);
        at += length;
    }
}

static bool parse_copy(config_t *config, char *text, int *line, lk_error *error)
{
    scanner state = {.at = text, .previous = ';'};
    bool ok = true;
    while (ok && *state.at)
        ok = skip_token(&state, error);
    if (!ok || !check_has_value(&state, error)) {
        *line = line_at(text, state.at);
        return false;
    }
    if (config_read_string(config, text))
        return true;
    /* libconfig finds some errors only at the very end, past the newline that was added. */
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
    normalise_line_ends(copy);
    const bool ok = parse_copy(config, copy, line, error);
    free(copy);
    return ok;
}
