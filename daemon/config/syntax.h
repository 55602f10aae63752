/* Text to a libconfig tree, guarded against all that libconfig would misread or not explain. */
#pragma once

#include <libconfig.h>

#include "kernels/base/error.h"

/*
 * Parses into an initialised `config`. Arrays become lists, so [0, 0.5] may mix its numbers, and a
 * list may end in a comma. On failure `line` says where, from 1.
 */
bool lk_syntax_parse(config_t *config, const char *text, size_t size, int *line, lk_error *error);
