#include "tests/conformance/post/post.h"

void perona_malik_trials(bool quick)
{
    (void)quick;
}
