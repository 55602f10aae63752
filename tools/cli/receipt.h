/*
 * A burst's digests, kept as a memo under the stamp of its files. While those are unchanged, the
 * store can be asked whether it has the burst without a pixel being read.
 */
#pragma once

#include "daemon/io/store/ledger.h"
#include "tools/cli/inputs.h"

/* For a burst that was read from these inputs. One that lacks a frame gets none. */
void lk_receipt_write(const char *memos, const lk_input_burst *input, const lk_burst *burst);

/* The `stored` event that storing the burst again would give, or NULL if it has to be read. */
json_t *lk_receipt_redeem(const char *memos, const lk_input_burst *input, const lk_layout *layout);
