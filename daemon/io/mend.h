/* Repairs the JSON that senders write by hand, so that one bad card does not cost its frame. */
#pragma once

#include <stddef.h>

/*
 * A copy in which every string and bare word is one that Jansson can hold. Free it. NULL if out of
 * memory.
 *
 * - A comma before a closing bracket goes. Other commas and all brackets stay as they are.
 * - A byte that is not UTF-8 is read as Latin-1, and a zero, as pads a C buffer, as a blank.
 * - A string with an unknown escape, such as C:\data\new, was never escaped: all its backslashes
 *   are plain ones. So is that of half a surrogate pair.
 * - A word such as NaN becomes an empty object, which no field or card takes.
 * - So does a damaged string that is a value of the outermost object. Those say which burst a frame
 *   belongs to, and a repair could make two of them equal.
 */
char *lk_json_mend(const char *text, size_t size);
