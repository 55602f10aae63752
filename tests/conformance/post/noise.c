#include "tests/conformance/post/post.h"

void noise_trials(bool quick)
{
    (void)quick;
}
