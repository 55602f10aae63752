/*
 * Parses text with libconfig, after a scan that corrects or reports what libconfig would misread or
 * call only "syntax error": a byte-order mark, a decimal comma, curly quotes, an unclosed comment,
 * an integer that wraps and so on. Any thread may call it.
 */
#pragma once

#include <libconfig.h>

#include "kernels/base/error.h"

/*
 * Parses `size` bytes of `text` into `config`, which the caller has initialised. Arrays become
 * lists, so [0, 0.5] may mix integers and reals, and a list may end in a comma. On failure `*line`
 * is the line of the error, counted from 1.
 */
bool lk_syntax_parse(config_t *config, const char *text, size_t size, int *line, lk_error *error);
