#include "tools/lucky/commands/select/stages.h"

#include "daemon/formats/fits/reader.h"
#include "daemon/post/job.h"
#include "daemon/post/product_cards.h"
#include "daemon/post/products.h"
#include "daemon/protocol/event.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/lucky/display.h"

/* There is no selection to give way to, or to keep room for. */
static bool may_write(void *context, lk_stage stage, int64_t bytes, lk_error *error)
{
    const lk_stages *self = context;
    return lk_products_check(self->store, stage, bytes, 0, error);
}

/* The event gives the burst's day only within the paths of its frames. */
static lk_address address_of(const json_t *stored)
{
    const json_t *frames = json_object_get(stored, "frames");
    size_t good = 0;
    while (!lk_entry_is_good(json_array_get(frames, good)))
        good++;
    const lk_path folder = lk_path_parent(lk_json_string_at(json_array_get(frames, good), "path"));
    lk_address address = {0};
    lk_append(address.day, sizeof address.day, "%s", basename(lk_path_parent(folder.text).text));
    lk_append(address.name, sizeof address.name, "%s", lk_json_string_at(stored, "name"));
    return address;
}

static json_t *complete(lk_post_job *pass, lk_stage stage, lk_error *error)
{
    for (lk_post_job_progress now;
         now = lk_post_job_get_progress(pass), now.steps_done < now.steps;) {
        lk_show_progress(lk_stage_names[stage], now.steps_done, now.steps);
        if (!lk_post_job_step(pass, error))
            return NULL;
    }
    lk_error_set(error, "out of memory");
    return lk_post_job_event(pass);
}

/* One that cannot be read is for the pass to report. */
static bool check_product(const lk_post_job_options *order, const char *path, lk_error *error)
{
    lk_fits_reader *reader = lk_fits_open(path, error);
    json_t *cards = reader ? lk_fits_cards(reader, 0, error) : NULL;
    const bool ok =
        !cards || lk_product_check_settings(cards, order->stage, order->post_params, error);
    json_decref(cards);
    lk_fits_close(reader);
    return ok ||
           lk_fail(error,
                   "%s is left as it is: %s; delete the stage's products, or give another --out",
                   path, error->text);
}

/* A pass keeps the products that are there, so they must be of its settings. One stands for all. */
static bool check_earlier_products(const lk_post_job_options *order, lk_error *error)
{
    const json_t *frames = json_object_get(order->manifest, "frames");
    for (int i = 0; i < (int)json_array_size(frames); i++) {
        const int number = order->stage == LK_STACK ? lk_entry_group(json_array_get(frames, i)) : i;
        const lk_path path =
            lk_layout_product(order->layout, order->stage, &order->address, number);
        if (lk_exists(path.text))
            return check_product(order, path.text, error);
    }
    return true;
}

static bool run_stage(const lk_post_job_options *order)
{
    const char *stage = lk_stage_names[order->stage], *name = order->address.name;
    lk_error error;
    lk_post_job *pass =
        check_earlier_products(order, &error) ? lk_post_job_open(order, &error) : NULL;
    json_t *event = pass ? complete(pass, order->stage, &error) : NULL;
    const bool made_any = pass && lk_post_job_get_progress(pass).written > 0;
    lk_post_job_close(pass);
    if (!event) {
        lk_log(LK_ERROR, "burst %s: %s: %s", name, stage, error.text);
        return false;
    }
    if (*lk_json_string_at(event, "failover"))
        lk_log(LK_WARNING, "burst %s: %s ran on the CPU: %s", name, stage,
               lk_json_string_at(event, "failover"));
    lk_event_log_warnings(event);
    const bool whole = lk_event_check_skipped(event, &error);
    if (made_any)
        lk_event_log_processed(event);
    else if (whole)
        lk_log(LK_INFO, "burst %s already has its %s products, and keeps them", name, stage);
    if (!whole)
        lk_log(LK_ERROR, "%s", error.text);
    json_decref(event);
    return whole;
}

static bool run_in_archive(lk_stages *self, lk_stage stage, json_t *stored)
{
    const lk_channel_settings *settings = self->settings;
    const lk_address address = address_of(stored);
    lk_layout layout;
    lk_error error;
    if (!lk_products_open(self->store, stage, &layout, &error)) {
        lk_log(LK_ERROR, "burst %s: %s: %s", address.name, lk_stage_names[stage], error.text);
        return false;
    }
    const bool ok =
        run_stage(&(lk_post_job_options){&self->devices, &layout, stage, &settings->post,
                                         &settings->params, address, stored, may_write, self});
    lk_store_close(&layout);
    return ok;
}

bool lk_stages_run(lk_stages *self, json_t *stored, bool has_gpu)
{
    const lk_channel_settings *settings = self->settings;
    lk_error error;
    if (!settings->post.stages || !lk_event_has_good_frames(stored))
        return true;
    if (!self->devices.cpu &&
        !lk_post_devices_open(&self->devices, settings, has_gpu, NULL, &error)) {
        lk_log(LK_ERROR, "%s", error.text);
        return false;
    }
    bool ok = true;
    for (lk_stage stage = 0; stage < LK_STAGES; stage++) {
        lk_products_tidy(self->store, stage);
        if (settings->post.stages & 1U << stage)
            ok &= run_in_archive(self, stage, stored);
    }
    return ok;
}

void lk_stages_close(lk_stages *self)
{
    lk_post_devices_close(&self->devices);
}
