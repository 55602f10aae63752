/* The options that say what `simulate` simulates. */
#pragma once

#include "tools/lucky/command.h"
#include "tools/simulator/conditions.h"

/* clang-format off */
#define LK_CONDITIONS_OPTIONS                                                                     \
    {"size", "WIDTHxHEIGHT", "in pixels (default 512x512)"},                                      \
    {"type", "NAME", "the pixel type (default uint16)"},                                          \
    {"frames", "N", "frames in a burst (default 100)"},                                           \
    {"seed", "N", "chooses all that is random (default 1)"},                                      \
    {"scene", "NAME|FILE",                                                                        \
     "granulation (default), spots, disk, limb, star, binary, stars, planet, or a FITS image"},   \
    {"granule", "WIDTH", "a granule's width, in units of lambda / D (default 16)"},               \
    {"evolve", "FRAMES", "the scene's fine detail changes in this time (default 0: never)"},      \
    {"flare", "SHARE", "a flare in each burst saturates this much of the frame"},                 \
    {"seeing", "D/R0", "the aperture over Fried's parameter; the median (default 5)"},            \
    {"r0-spread", "SIGMA", "of the logarithm of r0, from frame to frame (default 0.2)"},          \
    {"r0-memory", "FRAMES", "the correlation time of r0 (default 0)"},                            \
    {"sampling", "PIXELS", "per lambda / D; less than 2 is undersampled (default 2)"},            \
    {"patch", "PIXELS", "blur and motion change over this distance (default 0: nowhere)"},        \
    {"jitter", "PIXELS", "rms shake of the telescope, on top of the air's image motion"},         \
    {"drift", "PIXELS", "the image moves steadily this far in each burst"},                       \
    {"correction", "SHARE", "of the low-order phase, tilt too, that adaptive optics removes"},    \
    {"preset", "NAME", "bright (default), faint, cloud or sensor: sets the next four"},           \
    {"electrons", "N", "in a pixel of the quiet Sun or a planet, or at a star's perfect peak"},   \
    {"cloud", "SHARE", "each frame loses a random share of its light, up to this"},               \
    {"pattern", "SHARE", "rms of the sensor's flat field"},                                       \
    {"hot-pixels", "SHARE", "of all pixels"},                                                     \
    {"dust", "N", "specks on the sensor"},                                                        \
    {"mottle", "RMS", "a flat-field error with a grain of a few pixels, as a share"},             \
    {"fringes", "AMPLITUDE", "of interference fringes on the sensor, as a share"},                \
    {"field-stop", "SHARE", "a round stop's diameter over the frame's shorter side"},             \
    {"read-noise", "ELECTRONS", "rms (default 3)"},                                               \
    {"bias", "ELECTRONS", "added to every pixel (default 100)"},                                  \
    {"glitches", "SHARE", "the chance that a frame is broken"},                                   \
    {"glitch", "KIND", "only blank, saturated, torn, frozen, dim or off-target; may be repeated"}
/* clang-format on */

/* Logs what is wrong. The conditions borrow from the arguments. */
bool lk_args_conditions(const lk_args *args, lk_conditions *conditions);
