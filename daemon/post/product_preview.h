/* Chooses and loads the frame that a group's product is compared with, for the monitor. */
#pragma once

#include "daemon/post/stage.h"
#include "daemon/protocol/preview.h"

/*
 * Returns a preview of `pixels`, the product of the current group, beside the best frame that went
 * into it. The caller frees it with `free`. It is NULL if the burst's previews show another group,
 * if that frame cannot be read, or if out of memory. Only the job's thread may call this, and it
 * replaces the frame that the stage has loaded.
 */
lk_preview *lk_product_preview(const lk_stage_context *context, const float *pixels);
