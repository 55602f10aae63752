/* Every C test includes this for cmocka, two more assertions, and repeatable random numbers. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "kernels/base/error.h"

/* Fails the test, and prints the text of `error`, unless `ok` is true. */
#define assert_ok(ok, error) check_ok(ok, error, __FILE__, __LINE__)
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)

void check_ok(bool ok, const lk_error *error, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);

/* Returns a number from 0 to `limit` - 1, and advances `seed`. */
int random_below(uint64_t *seed, int limit);

/* Fills `order` with 0 to `count` - 1, shuffled. */
void random_order(uint64_t *seed, int *order, int count);
