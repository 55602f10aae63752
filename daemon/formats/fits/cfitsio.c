#include "daemon/formats/fits/cfitsio.h"

#include <pthread.h>

static void initialise(void)
{
    fits_init_cfitsio();
}

void lk_cfitsio_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialise);
}

bool lk_cfitsio_check(int status, const char *what, lk_error *error)
{
    if (status == 0)
        return true;
    char text[FLEN_STATUS];
    fits_get_errstatus(status, text);
    fits_clear_errmsg();
    return lk_fail(error, "%s: %s", what, text);
}
