/* `lucky keygen`: makes a CURVE key pair. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <zmq.h>

#include "daemon/config/access.h"
#include "daemon/util/files.h"
#include "tools/lucky/command.h"

/* The file has `mode` from its creation, so that a secret key is never readable by others. */
static bool write_key(const char *path, const char *key, mode_t mode, lk_error *error)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return lk_fail_errno(error, "cannot create %s", path);
    const bool ok = (dprintf(fd, "%s\n", key) == LK_KEY_TEXT_SIZE && fsync(fd) == 0) ||
                    lk_fail_errno(error, "cannot write %s", path);
    close(fd);
    if (!ok)
        unlink(path);
    return ok;
}

static bool make_pair(const char *name, char public_key[LK_KEY_TEXT_SIZE], lk_error *error)
{
    const lk_path secret_path = lk_path_of("%s.key", name),
                  public_path = lk_path_of("%s.pub", name);
    char secret_key[LK_KEY_TEXT_SIZE];
    if (zmq_curve_keypair(public_key, secret_key) != 0)
        return lk_fail(error, "this ZeroMQ was built without CURVE");
    if (!write_key(public_path.text, public_key, 0644, error))
        return false;
    if (write_key(secret_path.text, secret_key, 0600, error))
        return true;
    unlink(public_path.text); /* it belongs to no secret key */
    return false;
}

static int run(const lk_args *args)
{
    char public_key[LK_KEY_TEXT_SIZE];
    lk_error error;
    if (!*basename(args->operands[0]))
        return lk_usage_error("NAME must end in a file's name, as in keys/camera");
    const bool ok = make_pair(args->operands[0], public_key, &error);
    if (ok)
        puts(public_key);
    return lk_exit_status(ok, &error);
}

const lk_command lk_keygen_command = {
    .name = "keygen",
    .operands = "NAME",
    .summary = "Make a CURVE key pair for a daemon or a client, and print its public key",
    .details = "Writes the secret key to NAME.key, for its owner alone, and the public key to\n"
               "NAME.pub. Neither may exist yet.",
    .options = (const lk_option[]){{0}},
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
