#include "tests/conformance/post/post.h"

void ksvd_trials(bool quick)
{
    (void)quick;
}
