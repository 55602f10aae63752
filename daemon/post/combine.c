#include "daemon/post/combine.h"

#include "daemon/archive/burst_seeing.h"
#include "daemon/util/log.h"

static const char *first_reason(const lk_manifest *manifest)
{
    for (int i = 0; i < manifest->frame_count; i++)
        if (manifest->frames[i].reason)
            return manifest->frames[i].reason;
    return "none could be read";
}

bool lk_combine_check(const lk_manifest *manifest, const lk_burst *burst, lk_stage stage,
                      lk_error *error)
{
    const lk_calibration *maps = burst->params.scoring.calibration;
    const int invalid = manifest->counts.of[LK_INVALID];
    if (maps && !lk_shape_equal(maps->shape, burst->format.shape))
        return lk_fail(error, "the calibration is for frames of another shape");
    if (!lk_manifest_has_good_frames(manifest))
        return lk_fail(error, "it has no frame to %s: %s", lk_stage_names[stage],
                       first_reason(manifest));
    if (invalid > 0)
        lk_log(LK_WARNING, "%d of %d frames are invalid, and left out: %s; `lucky rank` lists them",
               invalid, manifest->frame_count, first_reason(manifest));
    return true;
}

static bool run_job(const lk_combine_options *options, const lk_post_request *request,
                    lk_error *error)
{
    lk_post_job *job = lk_post_job_open(request, error);
    if (!job)
        return false;
    const lk_post_result *result = lk_post_job_result(job);
    bool ok = true;
    while (ok && !lk_post_job_is_done(job))
        ok = options->before_step(options->context, result, error) && lk_post_job_step(job, error);
    if (result->device.reason.text[0])
        lk_log(LK_WARNING, "the %s ran on the CPU: %s",
               options->stage == LK_STACK ? "stack" : "reconstruction", result->device.reason.text);
    for (size_t i = 0; i < json_array_size(result->warnings); i++)
        lk_log(LK_WARNING, "%s", json_string_value(json_array_get(result->warnings, i)));
    ok = ok && lk_post_result_check_skipped(result, error);
    lk_post_job_close(job);
    return ok;
}

bool lk_combine(lk_manifest *manifest, lk_burst *burst, const lk_combine_options *options,
                lk_error *error)
{
    lk_post_devices devices = {0};
    const lk_post_request request = {.stage = options->stage,
                                     .post_params = &options->settings->post,
                                     .params = &options->settings->params,
                                     .devices = &devices,
                                     .cache = lk_burst_cache_new(),
                                     .is_cache_stable = true,
                                     .manifest = manifest,
                                     .save = options->save,
                                     .context = options->context};
    lk_manifest_measure_seeing(manifest, burst);
    lk_burst_cache_put(request.cache, manifest->name, burst);
    const bool ok =
        lk_post_devices_open(&devices, options->settings, options->has_gpu, NULL, error) &&
        run_job(options, &request, error);
    lk_post_devices_close(&devices);
    lk_burst_cache_free(request.cache);
    return ok;
}
