#include "tests/conformance/post/post.h"

void stack_trials(bool quick)
{
    (void)quick;
}
