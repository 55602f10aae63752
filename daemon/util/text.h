/* Small helpers for strings, and for strings in JSON. Any thread may call them. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "kernels/base/common.h"

/* An id names a burst or a channel. The rule makes every id safe as the name of a folder. */
#define LK_ID_RULE "1 to 64 of A-Z a-z 0-9 _ - . not starting with a dot"
enum { LK_ID_SIZE = 65 /* with the terminator */ };

/* Editors and senders on Windows may put these bytes before UTF-8 text. */
#define LK_BYTE_ORDER_MARK "\xef\xbb\xbf"

bool lk_is_id_character(char c);
bool lk_is_id(const char *text);

/* Compares two strings, either of which may be NULL. NULL equals only NULL. */
bool lk_text_equal(const char *a, const char *b);

/* Returns what follows `prefix` in `text`, or NULL if `text` does not start with `prefix`. */
const char *lk_text_after(const char *text, const char *prefix);

/* Returns the length of the first `length` bytes of `text` without the blanks that end them. */
size_t lk_text_trimmed_length(const char *text, size_t length);

/* Converts the ASCII letters of `text` to upper case, in place. */
void lk_text_to_upper(char *text);

/* Returns the index of `name` in `names`, which ends with NULL, or -1. `name` may be NULL. */
int lk_name_find(const char *const *names, const char *name);

/* Appends to the string in `text`, a buffer of `size` bytes, and drops what does not fit. */
void lk_append(char *text, size_t size, const char *format, ...) LK_PRINTF(3, 4);

/* Appends `names`, which ends with NULL, in the form "a, b or c". */
void lk_append_names(char *text, size_t size, const char *const *names);

/*
 * Makes a JSON string of a path or a message, or JSON's null of NULL. If `text` is not UTF-8, each
 * byte beyond ASCII becomes "?". Returns NULL only if out of memory.
 */
json_t *lk_json_text(const char *text);

/*
 * Makes a JSON string of text from a FITS or SER header or from a sender. If `text` is not UTF-8 it
 * is read as Latin-1, so that no byte is lost. Returns NULL only if out of memory.
 */
json_t *lk_json_text_or_latin1(const char *text);

/* Returns the string at `key`, or "" if that member is absent or is not a string. */
const char *lk_json_string_at(const json_t *object, const char *key);
/* Returns the integer at `key`, or 0 if that member is absent or is not an integer. */
int64_t lk_json_integer_at(const json_t *object, const char *key);

/*
 * Prints `json` on one line, with reals to 15 digits so that 0.7 stays 0.7. The caller frees the
 * result, which is NULL if out of memory.
 */
char *lk_json_dump(const json_t *json);
