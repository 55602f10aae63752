#include "daemon/config/table.h"

#include <stddef.h>

#include "daemon/util/text.h"
#include "kernels/post/seeing/speckle_model.h"

const char *const lk_socket_names[LK_SOCKET_KINDS + 1] = {"router", "pull", "sub", NULL};
static const char *const layout_names[] = {"frames", "cube", NULL};
static const char *const compression_names[] = {"none", "lossless", NULL};
static const char *const bad_frames_names[] = {"keep", "discard", NULL};

/* `GLOBAL`, `SHARED` and `CHANNEL` fill in the `scope`, `offset` and `size` of a setting. */
#define MEMBER(type, member) offsetof(type, member), sizeof(((type *)NULL)->member)
#define GLOBAL(member) LK_GLOBAL, MEMBER(lk_settings, member)
#define SHARED(member) LK_SHARED, MEMBER(lk_channel_settings, member)
#define CHANNEL(member) LK_CHANNEL, MEMBER(lk_channel_settings, member)

/* clang-format off */
const lk_setting lk_setting_table[] = {
    {"backend", GLOBAL(backend), LK_BY_RESTART, LK_TYPE_CHOICE, "\"auto\"",
     .choices = lk_backend_names,
     .help = "Where frames are scored. `auto` takes the GPU if it works, and else the CPU; `cuda` will not start without."},
    {"publish", GLOBAL(publish), LK_BY_RESTART, LK_TYPE_ENDPOINT, NULL,
     .help = "Where events are published."},
    {"control", GLOBAL(control), LK_BY_RESTART, LK_TYPE_ENDPOINT, NULL,
     .help = "Where `lucky status` and `lucky control` are answered."},
    {"output.root", GLOBAL(output.root), LK_BY_RESTART, LK_TYPE_FOLDER, NULL,
     .help = "Required. Holds the folders below, unless they are set, and the daemon's own records."},
    {"output.good", GLOBAL(output.good), LK_BY_RESTART, LK_TYPE_FOLDER, NULL,
     .help = "For good and unranked frames."},
    {"output.bad", GLOBAL(output.bad), LK_BY_RESTART, LK_TYPE_FOLDER, NULL,
     .help = "For bad and invalid frames."},
    {"output.manifests", GLOBAL(output.manifests), LK_BY_RESTART, LK_TYPE_FOLDER, NULL,
     .help = "For each burst's manifest."},
    {"output.recovered", GLOBAL(output.recovered), LK_BY_RESTART, LK_TYPE_FOLDER, NULL,
     .help = "For frames that a crash left without a manifest."},
    {"output.denoised", GLOBAL(output.denoised), LK_BY_RESTART, LK_TYPE_FOLDER, NULL,
     .help = "For the denoised frames that the post-stages make."},
    {"output.stacked", GLOBAL(output.stacked), LK_BY_RESTART, LK_TYPE_FOLDER, NULL,
     .help = "For each burst's stack."},
    {"output.reconstructed", GLOBAL(output.reconstructed), LK_BY_RESTART, LK_TYPE_FOLDER, NULL,
     .help = "For each burst's reconstruction."},
    {"output.day_starts", GLOBAL(output.day_starts_minute), LK_BY_RESTART, LK_TYPE_TIME_OF_DAY,
     "\"00:00\"",
     .help = "When a new day's folders begin. A day that starts after 12:00 has the next date."},
    {"output.layout", GLOBAL(output.packing.cube), LK_BY_RESTART, LK_TYPE_SWITCH, "\"frames\"",
     .choices = layout_names,
     .help = "A file for each good frame, or one for all of a burst's, in time order."},
    {"output.compression", GLOBAL(output.packing.compressed), LK_BY_RESTART, LK_TYPE_SWITCH,
     "\"none\"", .choices = compression_names,
     .help = "Of stored frames and cubes. `lossless` is Rice for integers and GZIP_2 for floats."},
    {"output.threads", GLOBAL(output.packing.threads), LK_BY_RESTART, LK_TYPE_INT, "0", .high = 256,
     .help = "How many compress a burst on the CPU. Up to 3 write its files. "
             "0 is one per core, up to 8."},
    {"output.min_free_mib", GLOBAL(output.min_free_mib), LK_BY_RELOAD, LK_TYPE_INT, "4096",
     .high = 1e9,
     .help = "With less free than this a disk is low: it raises an alarm, starts `reclaim_bad`, "
             "and takes nothing more from the post-stages."},
    {"output.warn_minutes", GLOBAL(output.warn_minutes), LK_BY_RELOAD, LK_TYPE_INT, "30",
     .high = 1e6,
     .help = "A disk that will be full sooner than this raises an alarm."},

    {"frames", SHARED(params.frames), LK_BY_RELOAD, LK_TYPE_INT, "100", .high = LK_MAX_FRAMES,
     .help = "Frames in a burst, unless the sender says. For files only, 0 makes each sequence one burst."},
    {"metric", SHARED(params.scoring.metric), LK_BY_CONTROL, LK_TYPE_CHOICE, "\"clarity\"",
     .choices = lk_metric_names,
     .help = "How sharpness is measured."},
    {"keep", SHARED(params.keep), LK_BY_CONTROL, LK_TYPE_FRACTION, "0.7",
     .help = "The share of a burst's expected length to keep."},
    {"keep_count", SHARED(params.keep_count), LK_BY_CONTROL, LK_TYPE_INT, NULL,
     .low = 1, .high = LK_MAX_FRAMES,
     .help = "How many frames to keep, in place of `keep`."},
    {"group_by", SHARED(params.group_by), LK_BY_RELOAD, LK_TYPE_CARD_NAMES,
     "[\"FILTER\", \"WAVELNTH\", \"XPOSURE\", \"EXPTIME\"]",
     .help = "Frames that differ in one of these cards are screened, ranked, kept and stacked apart. "
             "`[]` ranks every frame against every other."},
    {"region", SHARED(params.scoring.region), LK_BY_CONTROL, LK_TYPE_REGION, NULL,
     .help = "The part of a frame to score, in place of the metric's own. `auto` finds one "
             "on the disk for each burst."},
    {"dark", SHARED(params.dark), LK_BY_RELOAD, LK_TYPE_IMAGE, NULL,
     .help = "Subtracted before scoring. Several frames are combined. `\"latest\"` is the master of " "the channel's own [darks](../how-to/calibrate.md)."},
    {"flat", SHARED(params.flat), LK_BY_RELOAD, LK_TYPE_IMAGE, NULL,
     .help = "Divided out before scoring. Its level does not matter, nor a `dark` that it holds. " "It may be `\"latest\"` too."},
    {"mask", SHARED(params.mask), LK_BY_RELOAD, LK_TYPE_IMAGE, NULL,
     .help = "Pixels that are not 0 in it are left out of scoring."},
    {"ser.byte_order", SHARED(params.ser_order), LK_BY_RELOAD, LK_TYPE_CHOICE, "\"auto\"",
     .choices = lk_byte_order_names,
     .help = "Of 16-bit SER files. `auto` decides from each file's pixels."},
    {"saturation", SHARED(params.scoring.saturation), LK_BY_RELOAD, LK_TYPE_REAL, "0", .high = 1e30,
     .help = "Raw pixels at or above this level are left out of scoring, and count as saturated "
             "in screening. 0 sets no level."},
    {"min_quality", SHARED(params.min_quality), LK_BY_CONTROL, LK_TYPE_REAL, "0", .high = 1,
     .help = "Every frame of a burst whose `quality` is under this is bad."},
    {"screen", SHARED(params.screen), LK_BY_RELOAD, LK_TYPE_BOOL, "true",
     .help = "Set blank, saturated, frozen, dim, off-target and torn frames aside as invalid "
             "before ranking."},
    {"bad_frames", SHARED(params.discard_bad), LK_BY_RELOAD, LK_TYPE_SWITCH, "\"keep\"",
     .choices = bad_frames_names,
     .help = "Whether bad and invalid frames are written. The manifest lists them either way."},
    {"bad_max_age_hours", SHARED(retention.max_age_hours), LK_BY_RELOAD, LK_TYPE_REAL, "0",
     .high = 1e6,
     .help = "Delete bad and invalid frames this long after they were stored. 0 is never."},
    {"reclaim_bad", SHARED(retention.reclaim), LK_BY_RELOAD, LK_TYPE_BOOL, "false",
     .help = "Delete the oldest bad and invalid frames while their disk is low."},
    {"timeout_ms", SHARED(params.timeout_ms), LK_BY_RELOAD, LK_TYPE_INT, "5000",
     .low = 1, .high = 86400000,
     .help = "Silence after which an open burst is closed as it stands."},
    {"memory_mib", SHARED(memory_mib), LK_BY_RESTART, LK_TYPE_INT, NULL,
     .low = 1, .high = 4194304,
     .help = "The most that a channel takes for pixels, scoring and queued frames. With room for two "
             "bursts, writing overlaps receiving. Unset, it is 3400 for pixels and 4096 in all, or "
             "what it takes to score one burst."},
    {"threads", SHARED(threads), LK_BY_RESTART, LK_TYPE_INT, "0", .high = 256,
     .help = "Threads of the CPU back end, per channel. 0 is one per core, up to 8."},
    {"gpu", SHARED(gpu), LK_BY_RESTART, LK_TYPE_INT, "0", .high = LK_MAX_GPUS - 1,
     .help = "Which GPU scores the channel's frames and runs its post-stages, as CUDA numbers them."},
    {"gpu_timeout_ms", SHARED(gpu_timeout_ms), LK_BY_RESTART, LK_TYPE_INT, "10000",
     .low = 1, .high = 3600000,
     .help = "A GPU that takes longer over one step has hung, and the CPU takes over. To open, it is given at least 5 s."},
    {"shapes", SHARED(shapes), LK_BY_RESTART, LK_TYPE_SHAPES, NULL,
     .help = "Frame shapes to prepare for at start, so that their first burst is not slower."},
    {"spectral_ratio.ring", SHARED(params.scoring.ring), LK_BY_CONTROL, LK_TYPE_RING, "[0.05, 0.15]",
     .high = 1.5,
     .help = "The frequencies that are compared, where 1 is the Nyquist frequency."},
    {"telescope.aperture_m", SHARED(params.telescope.aperture_m), LK_BY_RELOAD, LK_TYPE_REAL, NULL,
     .low = LK_MIN_APERTURE_M, .high = LK_MAX_APERTURE_M, .unit = "metres",
     .help = "The telescope's diameter. Without it, the seeing is given only in pixels."},
    {"telescope.obstruction", SHARED(params.telescope.obstruction), LK_BY_RELOAD, LK_TYPE_REAL, "0",
     .high = LK_MAX_OBSTRUCTION, .unit = "aperture diameters",
     .help = "The diameter of the central obstruction."},
    {"telescope.wavelength_nm", SHARED(params.telescope.wavelength_nm), LK_BY_RELOAD, LK_TYPE_REAL, NULL,
     .low = LK_MIN_WAVELENGTH_NM, .high = LK_MAX_WAVELENGTH_NM, .unit = "nanometres",
     .help = "The observed wavelength. Unset, it is what the frames' cards say."},
    {"telescope.pixel_arcsec", SHARED(params.telescope.pixel_arcsec), LK_BY_RELOAD, LK_TYPE_REAL, NULL,
     .low = LK_MIN_PIXEL_ARCSEC, .high = LK_MAX_PIXEL_ARCSEC, .unit = "arcseconds",
     .help = "The side of a frame's pixel on the sky, after any binning. Unset, it is what the "
             "frames' cards say."},
    {"post", SHARED(post.stages), LK_BY_RELOAD, LK_TYPE_STAGES, "[]", .choices = lk_stage_names,
     .help = "Stages to run on each stored burst. `reconstruct` takes its good and bad frames, and the others the good ones."},
    {"noise.sigma", SHARED(post.noise.sigma), LK_BY_RELOAD, LK_TYPE_REAL, "0",
     .high = 1e30,
     .help = "The deviation of the noise, in counts. 0 has it estimated, unless there is a gain."},
    {"noise.gain", SHARED(post.noise.gain), LK_BY_RELOAD, LK_TYPE_REAL, "0",
     .high = 1e9,
     .help = "Electrons per count, for photon noise. 0 is unknown."},
    {"noise.bias", SHARED(post.noise.bias), LK_BY_RELOAD, LK_TYPE_REAL, "0",
     .low = -1e30, .high = 1e30,
     .help = "With a gain: the level of no light, in counts."},
    {"noise.read", SHARED(post.noise.read), LK_BY_RELOAD, LK_TYPE_REAL, "0",
     .high = 1e30,
     .help = "With a gain: the deviation of the read noise, in counts."},
    {"noise.safeguard", SHARED(post.noise.safeguard), LK_BY_RELOAD, LK_TYPE_BOOL, "true",
     .help = "Give back scene and flux that a denoiser removed. false is the bare filter."},
    {"noise.stabilise", SHARED(post.noise.stabilise), LK_BY_RELOAD, LK_TYPE_BOOL, "true",
     .help = "Whether the estimate may find that the noise rises with brightness."},
    {"wavelet.basis", SHARED(post.wavelet.basis), LK_BY_RELOAD, LK_TYPE_CHOICE, "\"sym4\"",
     .choices = lk_wavelet_names,
     .help = "The wavelet, as PyWavelets names it."},
    {"wavelet.levels", SHARED(post.wavelet.levels), LK_BY_RELOAD, LK_TYPE_INT, "4",
     .low = 1, .high = LK_WAVELET_MAX_LEVELS,
     .help = "How many times the frame is halved."},
    {"wavelet.rule", SHARED(post.wavelet.rule), LK_BY_RELOAD, LK_TYPE_CHOICE, "\"bayes\"",
     .choices = lk_threshold_rule_names,
     .help = "How much each band is shrunk."},
    {"wavelet.function", SHARED(post.wavelet.function), LK_BY_RELOAD, LK_TYPE_CHOICE,
     "\"soft\"", .choices = lk_shrinkage_names,
     .help = "What becomes of a coefficient above the threshold."},
    {"wavelet.mu", SHARED(post.wavelet.mu), LK_BY_RELOAD, LK_TYPE_REAL, "1",
     .high = 1e6,
     .help = "Takes the `improved` function from soft, at 0, toward hard."},
    {"wavelet.k", SHARED(post.wavelet.k), LK_BY_RELOAD, LK_TYPE_REAL, "0",
     .high = 100,
     .help = "The `ksigma` threshold, in deviations. 0 is 3 with `hard`, and otherwise 2."},
    {"wavelet.shifts", SHARED(post.wavelet.shifts), LK_BY_RELOAD, LK_TYPE_INT, "4",
     .low = 1, .high = LK_WAVELET_MAX_SHIFTS,
     .help = "Shifted copies whose results are averaged. The `level` rule takes one."},
    {"perona_malik.model", SHARED(post.perona_malik.model), LK_BY_RELOAD, LK_TYPE_CHOICE,
     "\"variable\"", .choices = lk_diffusion_model_names,
     .help = "Whether the exponent follows the gradient, or is 2 everywhere."},
    {"perona_malik.fidelity", SHARED(post.perona_malik.fidelity), LK_BY_RELOAD, LK_TYPE_CHOICE,
     "\"rof\"", .choices = lk_fidelity_names,
     .help = "The weight that pulls the result back toward the frame."},
    {"perona_malik.iterations", SHARED(post.perona_malik.iterations), LK_BY_RELOAD, LK_TYPE_INT,
     "12", .low = 1, .high = 10000,
     .help = "Steps of diffusion."},
    {"perona_malik.k", SHARED(post.perona_malik.k), LK_BY_RELOAD, LK_TYPE_REAL, "0.5",
     .low = 0.001, .high = 1000,
     .help = "The step between pixels at which diffusion halves, in deviations of the noise."},
    {"perona_malik.kappa", SHARED(post.perona_malik.kappa), LK_BY_RELOAD, LK_TYPE_REAL, "1",
     .high = 1e6,
     .help = "How fast the exponent rises with the gradient."},
    {"perona_malik.rho", SHARED(post.perona_malik.rho), LK_BY_RELOAD, LK_TYPE_REAL, "0.5",
     .high = 2,
     .help = "The blur before that gradient is taken, in pixels."},
    {"perona_malik.dt", SHARED(post.perona_malik.dt), LK_BY_RELOAD, LK_TYPE_REAL, "0.2",
     .low = 0.001, .high = 0.249,
     .help = "The length of a step."},
    {"ksvd.atoms", SHARED(post.ksvd.atoms), LK_BY_RELOAD, LK_TYPE_INT, "256",
     .low = 64, .high = LK_KSVD_MAX_ATOMS,
     .help = "The size of the dictionary."},
    {"ksvd.c", SHARED(post.ksvd.c), LK_BY_RELOAD, LK_TYPE_REAL, "1.15",
     .low = 0.1, .high = 10,
     .help = "A patch is coded until its error is this many deviations. 1.1 suits the Sun."},
    {"ksvd.sparsity", SHARED(post.ksvd.sparsity), LK_BY_RELOAD, LK_TYPE_INT, "0",
     .high = LK_KSVD_MAX_SPARSITY,
     .help = "Code each patch with this many atoms instead. 0 codes to the error."},
    {"ksvd.iterations", SHARED(post.ksvd.iterations), LK_BY_RELOAD, LK_TYPE_INT, "10",
     .high = 1000,
     .help = "Rounds of training. 0 keeps the cosine dictionary."},
    {"ksvd.patches", SHARED(post.ksvd.patches), LK_BY_RELOAD, LK_TYPE_INT, "65536",
     .low = 1024, .high = LK_KSVD_MAX_PATCHES,
     .help = "The most patches to train on."},
    {"ksvd.update", SHARED(post.ksvd.update), LK_BY_RELOAD, LK_TYPE_CHOICE, "\"parallel\"",
     .choices = lk_atom_update_names,
     .help = "Whether atoms are updated all at once, in turn, or in turn by an exact SVD."},
    {"ksvd.stride", SHARED(post.ksvd.stride), LK_BY_RELOAD, LK_TYPE_INT, "1",
     .low = 1, .high = 8,
     .help = "Pixels from one coded patch to the next."},
    {"stack.max_shift", SHARED(post.stack.max_shift), LK_BY_RELOAD, LK_TYPE_INT, "0",
     .high = LK_MAX_SIDE,
     .help = "A frame further from the reference than this, in pixels, is left out. 0 is no limit."},
    {"reconstruct.remove_telescope", SHARED(post.reconstruct.remove_telescope), LK_BY_RELOAD,
     LK_TYPE_BOOL, "false",
     .help = "Also undo the blur of the perfect telescope, which raises contrast and noise."},
    {"allow", SHARED(access.allow), LK_BY_RESTART, LK_TYPE_NETWORKS, NULL,
     .help = "The only addresses that may connect over TCP."},
    {"curve.key_file", SHARED(access.key_file), LK_BY_RESTART, LK_TYPE_KEY_FILE, NULL,
     .help = "The daemon's secret key."},
    {"curve.clients", SHARED(access.clients), LK_BY_RESTART, LK_TYPE_KEYS, NULL,
     .help = "The only clients that may connect. With any, all traffic is encrypted."},
    {"insecure", SHARED(access.insecure), LK_BY_RELOAD, LK_TYPE_BOOL, "false",
     .help = "Listen beyond this host with neither `allow` nor `curve`."},

    {"name", CHANNEL(name), LK_BY_RESTART, LK_TYPE_ID, NULL,
     .help = "Required. Names the channel's folders and events."},
    {"endpoint", CHANNEL(endpoint), LK_BY_RESTART, LK_TYPE_ENDPOINT, NULL,
     .help = "Required. Where its frames arrive."},
    {"socket", CHANNEL(socket), LK_BY_RESTART, LK_TYPE_CHOICE, "\"router\"",
     .choices = lk_socket_names,
     .help = "The ZeroMQ socket type. Only `router` answers its senders."},
    {"bind", CHANNEL(bind), LK_BY_RESTART, LK_TYPE_BOOL, NULL,
     .help = "Whether to bind or connect. By default `router` and `pull` bind and `sub` connects."},
    {"follow", CHANNEL(params.follow), LK_BY_RESTART, LK_TYPE_ID, NULL,
     .help = "The channel whose choice of frames this synchronised camera takes over."},
    {"dry_run", CHANNEL(dry_run), LK_BY_RESTART, LK_TYPE_BOOL, NULL,
     .help = "If true, bursts are ranked and answered, and then thrown away, under an alarm."},
    {0},
};
/* clang-format on */

static bool is_in_group(const lk_setting *setting, const char *group)
{
    return strncmp(setting->name, group, strlen(group)) == 0 && setting->name[strlen(group)] == '.';
}

const lk_setting *lk_setting_find(const char *name)
{
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++)
        if (strcmp(setting->name, name) == 0)
            return setting;
    return NULL;
}

const lk_setting *lk_setting_find_group(const char *name)
{
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++)
        if (is_in_group(setting, name))
            return setting;
    return NULL;
}

json_t *lk_channel_params_to_json(const lk_channel_params *params)
{
    json_t *all = json_object();
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++) {
        const size_t offset = setting->offset - offsetof(lk_channel_settings, params);
        if (setting->scope != LK_SHARED || offset >= sizeof *params)
            continue;
        json_t *group = all;
        const char *dot = strchr(setting->name, '.');
        const size_t length = dot ? (size_t)(dot - setting->name) : 0;
        if (dot && !(group = json_object_getn(all, setting->name, length)))
            json_object_setn_new(all, setting->name, length, group = json_object());
        const void *member = (const char *)params + offset;
        const bool is_unset =
            setting->type == LK_TYPE_REAL && *(const double *)member < setting->low;
        if (!is_unset)
            json_object_set_new(group, dot ? dot + 1 : setting->name,
                                lk_setting_to_json(setting, member));
    }
    /* Only one of `keep` and `keep_count` is in effect. */
    json_object_del(all, params->keep_count ? "keep" : "keep_count");
    if (params->scoring.calibration && !lk_uses_latest_masters(params))
        json_object_set_new(all, "calibration", json_string(params->scoring.calibration->digest));
    return all;
}

json_t *lk_manifest_settings(const lk_channel_params *params, lk_packing packing)
{
    json_t *all = lk_channel_params_to_json(params);
    json_object_set_new(all, "output",
                        json_pack("{s:s, s:s}", "layout", layout_names[packing.cube], "compression",
                                  compression_names[packing.compressed]));
    return all;
}

bool lk_settings_same_stage(const lk_post_params *a, const lk_post_params *b, lk_stage stage)
{
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++) {
        const size_t offset = setting->offset - offsetof(lk_channel_settings, post);
        if ((is_in_group(setting, lk_stage_names[stage]) ||
             (!lk_stage_combines_frames(stage) && is_in_group(setting, "noise"))) &&
            memcmp((const char *)a + offset, (const char *)b + offset, setting->size) != 0)
            return false;
    }
    return true;
}

void lk_settings_print_reference(FILE *stream)
{
    static const char *const titles[] = {
        [LK_GLOBAL] = "For the whole daemon",
        [LK_SHARED] = "At the top for every channel, or in one",
        [LK_CHANNEL] = "In a channel",
    };
    static const char *const changed_by_names[LK_CHANGE_METHODS] = {"restart", "reload",
                                                                    "reload, control"};
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++) {
        const bool first = setting == lk_setting_table;
        if (first || setting->scope != setting[-1].scope)
            fprintf(stream,
                    "%s## %s\n\n| Name | Default | Allowed | Changed by | Meaning |\n"
                    "|---|---|---|---|---|\n",
                    first ? "" : "\n", titles[setting->scope]);
        char default_text[64] = "", allowed[512] = "";
        if (setting->default_text)
            lk_append(default_text, sizeof default_text, "`%s`", setting->default_text);
        lk_setting_describe(setting, allowed, sizeof allowed);
        fprintf(stream, "| `%s` | %s | %s | %s | %s |\n", setting->name, default_text, allowed,
                changed_by_names[setting->changed_by], setting->help);
    }
}
