/* Reads an archive for `luckyd.Archive`. Nothing is kept from one call to the next. */
#pragma once

#include "tools/python/library/call.h"

/*
 * Lists the bursts at the call's `path`, narrowed by the arguments `channel` and `day`. Each item
 * of the result serves as the arguments of the next two functions.
 */
lk_call_function lk_call_list_bursts;

/* The result is the burst's manifest, with each frame's `path` where its file is now. */
lk_call_function lk_call_read_manifest;

/*
 * The result lists a [stage, number, path] for each of the burst's products, where `number` is as
 * in `lk_layout_product`. With a `config`, they are sought in its output folders.
 */
lk_call_function lk_call_find_products;

/*
 * Reads the argument `frames`, which have a `path` and perhaps a `plane` and a `digest` as in a
 * manifest, into `pixels`. All have the argument `shape` and `type`. If the argument `with_cards`
 * is true, the result lists their cards.
 */
lk_call_function lk_call_read_frames;
