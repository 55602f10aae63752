#include "tools/lucky/commands/select/stages.h"

#include "daemon/formats/fits/reader.h"
#include "daemon/post/job.h"
#include "daemon/post/product_cards.h"
#include "daemon/post/products.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/lucky/display.h"

/* No camera is sending, so there is no write to wait for and no disk space to keep free. */
static bool may_write(void *context, lk_stage stage, int64_t bytes, lk_error *error)
{
    const lk_stage_runner *self = context;
    return lk_products_check(self->store, stage, bytes, 0, error);
}

/* A manifest gives the burst's day only in the paths of its frames. One of them must be good. */
static lk_burst_address address_of(const lk_manifest *manifest)
{
    const lk_manifest_frame *frame = manifest->frames;
    while (frame->verdict != LK_GOOD)
        frame++;
    const lk_path folder = lk_path_parent(frame->path ? frame->path : "");
    lk_burst_address address = {0};
    lk_append(address.day, sizeof address.day, "%s", basename(lk_path_parent(folder.text).text));
    lk_append(address.name, sizeof address.name, "%s", manifest->name);
    return address;
}

/* A file that cannot be read passes, since the job will report it. */
static bool check_product(const lk_post_request *request, const char *path, lk_error *error)
{
    lk_fits_reader *reader = lk_fits_open(path, error);
    json_t *cards = reader ? lk_fits_cards(reader, 0, error) : NULL;
    const bool ok =
        !cards || (lk_product_check_settings(cards, request->stage, request->post_params, error) &&
                   (request->stage != LK_RECONSTRUCT ||
                    lk_product_check_telescope(cards, request->params->telescope, error)));
    json_decref(cards);
    lk_fits_close(reader);
    return ok ||
           lk_fail(error,
                   "%s is left as it is: %s; delete the stage's products, or give another --out",
                   path, error->text);
}

/*
 * A job keeps the products that exist, so they must have been made with the current settings. Only
 * the first one found is checked.
 */
static bool check_existing_products(const lk_post_request *request, const lk_post_result *result,
                                    lk_error *error)
{
    for (int i = 0; i < result->frame_count; i++) {
        const lk_path path = lk_post_result_product_path(result, &result->frames[i]);
        if (lk_exists(path.text))
            return check_product(request, path.text, error);
    }
    return true;
}

static bool run_job(const lk_post_request *request, lk_post_job *job, lk_error *error)
{
    const lk_post_result *result = lk_post_job_result(job);
    bool ok = check_existing_products(request, result, error);
    while (ok && !lk_post_job_is_done(job)) {
        lk_show_progress(lk_stage_names[result->stage], result->frames_done, result->frame_count);
        ok = lk_post_job_step(job, error);
    }
    return ok;
}

/* Returns whether every frame was processed. */
static bool log_result(const lk_post_result *result)
{
    const char *stage = lk_stage_names[result->stage], *name = result->address.name;
    if (result->device.reason.text[0])
        lk_log(LK_WARNING, "burst %s: %s ran on the CPU: %s", name, stage,
               result->device.reason.text);
    lk_post_result_log_warnings(result);
    lk_error error;
    const bool is_complete = lk_post_result_check_skipped(result, &error);
    if (result->products_written > 0)
        lk_post_result_log(result);
    else if (is_complete)
        lk_log(LK_INFO, "burst %s already has its %s products, and keeps them", name, stage);
    if (!is_complete)
        lk_log(LK_ERROR, "%s", error.text);
    return is_complete;
}

static bool run_stage(lk_store *store, lk_post_request request)
{
    lk_layout layout;
    lk_error error;
    request.layout = &layout;
    const bool is_open = lk_products_open(store, request.stage, &layout, &error);
    lk_post_job *job = is_open ? lk_post_job_open(&request, &error) : NULL;
    bool ok = job && run_job(&request, job, &error);
    if (ok)
        ok = log_result(lk_post_job_result(job));
    else
        lk_log(LK_ERROR, "burst %s: %s: %s", request.address.name, lk_stage_names[request.stage],
               error.text);
    lk_post_job_close(job);
    if (is_open)
        lk_store_close(&layout);
    return ok;
}

bool lk_stage_runner_run(lk_stage_runner *self, lk_manifest *manifest, lk_burst *burst,
                         bool has_gpu)
{
    const lk_channel_settings *settings = self->settings;
    lk_error error;
    if (!settings->post.stages || !lk_manifest_has_good_frames(manifest))
        return true;
    if (!self->devices.cpu &&
        !lk_post_devices_open(&self->devices, settings, has_gpu, NULL, &error)) {
        lk_log(LK_ERROR, "%s", error.text);
        return false;
    }
    lk_post_request request = {.post_params = &settings->post,
                               .params = &settings->params,
                               .devices = &self->devices,
                               .cache = burst ? lk_burst_cache_new() : NULL,
                               .is_cache_stable = true,
                               .address = address_of(manifest),
                               .manifest = manifest,
                               .may_write = may_write,
                               .context = self};
    lk_burst_cache_put(request.cache, manifest->name, burst);
    bool ok = true;
    for (request.stage = 0; request.stage < LK_STAGES; request.stage++) {
        lk_products_remove_partial(self->store, request.stage);
        if (settings->post.stages & 1U << request.stage)
            ok &= run_stage(self->store, request);
    }
    lk_burst_cache_free(request.cache);
    return ok;
}
