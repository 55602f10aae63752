#include "tools/lucky/commands/bench/baselines.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>
#include <zmq.h>

#include "daemon/util/clock.h"
#include "daemon/util/files.h"

/* Runs until the context is shut down. */
static void *receive(void *argument)
{
    const lk_bare_receiver *self = argument;
    char sender[255];
    for (int64_t frames = 1;; frames++) {
        const int size = zmq_recv(self->socket, sender, sizeof sender, 0);
        if (size < 0 || zmq_recv(self->socket, NULL, 0, 0) < 0 ||
            zmq_recv(self->socket, NULL, 0, 0) < 0)
            break;
        if (frames % self->frames == 0) {
            zmq_send(self->socket, sender, size, ZMQ_SNDMORE);
            zmq_send(self->socket, "", 0, 0);
        }
    }
    zmq_close(self->socket);
    return NULL;
}

static bool start_one(lk_bare_receivers *self, const lk_cameras *cameras)
{
    lk_bare_receiver *one = &self->at[self->count];
    *one = (lk_bare_receiver){lk_bench_socket(self->zmq, ZMQ_ROUTER, self->count),
                              .frames = cameras->loop->frames};
    if (zmq_connect(one->socket, cameras->at[self->count].endpoint) == 0 &&
        (errno = pthread_create(&one->thread, NULL, receive, one)) == 0) {
        self->count++;
        return true;
    }
    if (one->socket)
        zmq_close(one->socket);
    return false;
}

bool lk_bare_receivers_start(lk_bare_receivers *self, const lk_cameras *cameras, lk_error *error)
{
    *self = (lk_bare_receivers){.zmq = zmq_ctx_new()};
    bool ok = self->zmq && zmq_ctx_set(self->zmq, ZMQ_IO_THREADS, cameras->count) == 0;
    while (ok && self->count < cameras->count)
        ok = start_one(self, cameras);
    return ok || lk_fail(error, "cannot start a bare receiver: %s", zmq_strerror(errno));
}

void lk_bare_receivers_stop(lk_bare_receivers *self)
{
    if (!self->zmq)
        return;
    zmq_ctx_shutdown(self->zmq);
    for (int i = 0; i < self->count; i++)
        pthread_join(self->at[i].thread, NULL);
    zmq_ctx_term(self->zmq);
}

/* Writes `pixels` to file `number`, or syncs that file if `pixels` is NULL. */
static bool write_or_sync(const char *folder, int number, const void *pixels, size_t bytes,
                          lk_error *error)
{
    const lk_path path = lk_path_of("%s/plain.%d", folder, number);
    const int fd = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0)
        return lk_fail_errno(error, "cannot create %s", path.text);
    const bool ok = pixels ? lk_write_at(fd, pixels, bytes, 0, error)
                           : fsync(fd) == 0 || lk_fail_errno(error, "fsync failed");
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE); /* starting write-back early is fastest */
    close(fd);
    return ok ? !lk_bench_interrupted(error) : lk_fail_prefix(error, "%s", path.text);
}

bool lk_bare_write(lk_bare_writer *self, int bursts, double *gb_per_s, lk_error *error)
{
    const lk_frame_loop *loop = self->loop;
    const size_t bytes = lk_format_bytes(loop->format);
    const int64_t start_ns = lk_clock_ns();
    bool ok = true;
    for (int burst = 0; ok && burst < bursts; burst++) {
        const int first = self->files;
        self->files += loop->frames;
        for (int i = first; ok && i < self->files; i++)
            ok = write_or_sync(self->folder, i, lk_frame_loop_at(loop, i), bytes, error);
        for (int i = first; ok && i < self->files; i++)
            ok = write_or_sync(self->folder, i, NULL, 0, error);
    }
    *gb_per_s = (double)bytes * loop->frames * bursts / (double)(lk_clock_ns() - start_ns);
    return ok;
}
