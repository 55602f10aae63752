/* Small jobs on text that settings, the wire and events share. */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

#define LK_ID_RULE "1 to 64 of A-Z a-z 0-9 _ - . not starting with a dot"

bool lk_is_id_character(char c);

/* Whether text follows LK_ID_RULE, which makes it safe as a folder's name. */
bool lk_is_id(const char *text);

/* The position of `name` in a list that ends with NULL, or -1. */
int lk_name_find(const char *const *names, const char *name);

/* Appends to a string, cutting what does not fit in `size`. */
void lk_append(char *text, size_t size, const char *format, ...) LK_PRINTF(3, 4);

/* Appends "a, b or c". */
void lk_append_names(char *text, size_t size, const char *const *names);

/*
 * A JSON string of any bytes: if they are not UTF-8, those beyond ASCII become "?". Null for NULL.
 */
json_t *lk_json_text(const char *text);

/* The same for text from a file, which is read as Latin-1 if it is not UTF-8, so none is lost. */
json_t *lk_json_legacy_text(const char *text);

/* A member's text, or "" if it is absent or no string. */
const char *lk_json_string_at(const json_t *object, const char *key);
/* A member's value, or 0 if it is absent or no integer. */
int64_t lk_json_integer_at(const json_t *object, const char *key);

/* On one line, with reals to 15 digits so that 0.7 stays 0.7. Free it. NULL if out of memory. */
char *lk_json_dump(const json_t *json);
