/*
 * The manifest of a burst: what was decided about each frame, and where its file is. The `ranked`
 * event, the `stored` event and the manifest file are three JSON forms of an `lk_manifest`;
 * docs/reference/events.md defines their members, and only manifest_json.c knows their keys.
 *
 * A manifest is reference-counted and owns its strings. Its creator may change it until it is
 * shared. From then on any thread may read it, and none may change it.
 */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "daemon/pipeline/burst.h"
#include "daemon/util/open_folders.h"
#include "kernels/base/post_ops.h"

enum { LK_NO_PLANE = -1, LK_NO_REFERENCE = -1 };

/* `deleted` is this for a frame that was never written, or one of `lk_deletion_cause_names`. */
#define LK_DISCARDED "discard"

/* One frame of a manifest. A string that does not apply is NULL. */
typedef struct lk_manifest_frame {
    int index; /* the position in `frames` */
    lk_verdict verdict;
    double score;       /* NaN without a rank; JSON keeps only 15 digits of it */
    int rank;           /* from 1 within its group; 0 for none */
    int group;          /* from 0; LK_NO_GROUP if unknown, or if the burst has no `groups` */
    const char *reason; /* why it is invalid, unranked or of low quality */
    const char *source; /* the input file that it was read from */

    bool registered; /* False in manifests of the first release, which recorded no shifts. */
    bool placed;     /* Registration found the frame's scene, so `shift` is valid. */
    lk_shift shift;  /* in pixels, from an origin that the frame's group shares */
    int reference;   /* the leading channel's frame that defines the origin, or LK_NO_REFERENCE */

    bool has_digest; /* False if the frame never arrived. */
    lk_digest digest;
    const char *path;    /* of the FITS file that holds the frame */
    int64_t plane;       /* the frame's position in that file if it is a cube, else LK_NO_PLANE */
    const char *deleted; /* why the frame has no file */
} lk_manifest_frame;

/* Which calibration a ranking used. All is NULL for none, and in the first release's manifests. */
typedef struct lk_calibration_record {
    const char *files[LK_CALIBRATION_PARTS]; /* as in `lk_calibration` */
    const char *digest;                      /* names its copy; see stored_calibration.h */
} lk_calibration_record;

/* How far the scores of a burst, or of one group, can be trusted. */
typedef struct lk_ranking_summary {
    lk_rect region;                  /* the area that was scored; it has no rows if none was */
    double quality, spread_to_noise; /* as in `lk_scores`; NaN if unknown */
    bool within_noise;               /* The scores differ by no more than noise. */
    const char *reason;              /* why there is no ranking to trust, or NULL */
    lk_calibration_record calibration;
} lk_ranking_summary;

/* The light, the motion and the camera's setup in a burst or a group. NaN means unknown. */
typedef struct lk_observation {
    double light_level;     /* the mean pixel value, less the dark */
    double saturated_share; /* of the pixels */
    double image_motion_px; /* the rms distance of the scene from its mean place */
    double wavelnth;        /* the card WAVELNTH, in whatever unit it has */
    double wavelength_nm, exposure_s;
} lk_observation;

#define LK_UNKNOWN_OBSERVATION ((lk_observation){NAN, NAN, NAN, NAN, NAN, NAN})

typedef struct lk_manifest_group {
    int frame_count;
    lk_ranking_summary ranking;
    lk_seeing seeing;
    lk_observation observation;
} lk_manifest_group;

typedef struct lk_verdict_counts {
    int expected;
    int of[LK_VERDICTS];
} lk_verdict_counts;

typedef struct lk_manifest {
    const char *channel, *id;
    const char *name; /* of the burst's folders: `id`, with ~2, ~3... if that was taken */
    const char *run;  /* or NULL */
    const char *time; /* of the earliest frame, or NULL */
    lk_kind kind;     /* LK_KINDS if a file names an unknown kind */
    lk_format format;
    bool bayer, keep_all;

    const char *metric, *backend;
    const char *failover;     /* why the CPU scored the burst instead of the GPU, or NULL */
    const char *leader;       /* the channel that this one follows, or NULL */
    const char *not_followed; /* why the leader's choice was not used, or NULL */
    lk_ranking_summary ranking;
    lk_seeing seeing; /* unknown until the burst is stored; see burst_seeing.h */
    /* These two are unknown until then too; see burst_observation.h. */
    const char *object; /* the card OBJECT, or NULL */
    lk_observation observation;
    int group_count; /* 0 unless the burst has several groups */
    lk_manifest_group *groups;
    lk_verdict_counts counts;

    int revision; /* the number of the manifest file, from 1 */
    int rankings; /* how often the burst was ranked: once, and again whenever frames came late */
    int added;    /* how many late frames this revision adds */
    json_t *warnings; /* an array of strings about the FITS headers; see `lk_warn` */
    json_t *settings; /* the result of `lk_manifest_settings`, or NULL; no event shows it */
    /* The counts of the ranking that this revision replaces. All are 0 if it replaces none. */
    lk_verdict_counts counts_before;
    bool repeat;  /* The burst was already stored, so nothing was written this time. */
    bool dry_run; /* The burst was thrown away, as the setting `dry_run` asks. */

    /* These three are private to manifest.c and manifest_json.c. */
    atomic_int references;
    json_t *parsed;
    json_t *strings; /* an array that owns the strings which are not in `parsed` */

    int frame_count;
    lk_manifest_frame frames[];
} lk_manifest;

/* Returns a zeroed manifest with room for its frames and groups, or NULL if out of memory. */
lk_manifest *lk_manifest_alloc(int frame_count, int group_count);

/*
 * Returns revision 1 of a closed burst's manifest, with no paths and no settings, or NULL if out of
 * memory. The manifest does not refer to `burst`.
 */
lk_manifest *lk_manifest_new(const lk_burst *burst, const char *channel, const char *name);

/* Returns the manifest of a burst that a dry run throws away, or NULL if out of memory. */
lk_manifest *lk_manifest_new_dry_run(const lk_burst *burst, const char *channel);

/*
 * Parses a `ranked` event, a `stored` event or a manifest file's contents. It keeps a reference to
 * `json`, which must not change afterwards. It fails only if the burst's name, format or list of
 * frames is unusable. Any other member that is absent or damaged gets its empty value, and an
 * unknown verdict becomes LK_UNRANKED.
 *
 * A parsed manifest is written back as it was read, unknown members included. Only changes to
 * `revision`, `repeat` and a frame's `path` and `deleted` are written, and the clearing of `added`
 * and `counts_before`.
 */
lk_manifest *lk_manifest_parse(json_t *json, lk_error *error);

/* Reads and parses a manifest file. On failure it returns NULL. */
lk_manifest *lk_manifest_read(const char *path, lk_error *error);

/*
 * Checks what parsing tolerates: that each frame of a parsed manifest is in its place, with a known
 * verdict and either a file or a reason for having none, and that the counts match the frames.
 */
bool lk_manifest_validate(const lk_manifest *self, lk_error *error);

/* Reads the members `shape` and `type`, which a spool has too. Fails if they are damaged. */
bool lk_format_from_json(const json_t *json, lk_format *format);

/* Each takes or drops one reference. Both accept NULL. */
lk_manifest *lk_manifest_ref(lk_manifest *self);
void lk_manifest_unref(lk_manifest *self);

/* Sets one of the manifest's strings to a copy of `text`, or to NULL. Fails if out of memory. */
bool lk_manifest_set_string(lk_manifest *self, const char **member, const char *text);

/* Counts the verdicts of `frames`, whatever `counts` says. */
lk_verdict_counts lk_manifest_count_verdicts(const lk_manifest *self);

/* Recomputes `counts` after a verdict has changed. */
void lk_manifest_recount(lk_manifest *self);

/* Whether any frame is LK_GOOD. This looks at the frames, since a file's counts may be wrong. */
bool lk_manifest_has_good_frames(const lk_manifest *self);

/* The seeing of the frame's group, or of the burst if that has no groups. */
lk_seeing lk_manifest_seeing_of(const lk_manifest *self, const lk_manifest_frame *frame);

/* The calibration of the frame's group, or of the burst if that has no groups. */
const lk_calibration_record *lk_manifest_calibration_of(const lk_manifest *self,
                                                        const lk_manifest_frame *frame);

/* Whether a frame belongs in the bad folder, which holds the bad and the invalid frames. */
bool lk_manifest_frame_is_bad(const lk_manifest_frame *frame);

/* Each returns a new event, or NULL if out of memory. */
json_t *lk_manifest_ranked_event(const lk_manifest *self);
json_t *lk_manifest_stored_event(const lk_manifest *self);

/* Starts an event of another `kind` about the burst, with its `burst`, `name` and `run`. */
json_t *lk_manifest_begin_event(const lk_manifest *self, const char *kind);

/* Durably writes the manifest as a new file. It fails rather than replace a file. */
bool lk_manifest_save(const lk_manifest *self, const lk_open_folders *in, const char *path,
                      lk_error *error);

/* Appends a summary such as "70 good, 29 bad, 1 missing; quality 0.41" to `text`. */
void lk_manifest_append_summary(const lk_manifest *self, char *text, size_t size);

void lk_manifest_log_warnings(const lk_manifest *self);
