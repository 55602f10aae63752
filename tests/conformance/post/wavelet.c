#include "tests/conformance/post/post.h"

void wavelet_trials(bool quick)
{
    (void)quick;
}
