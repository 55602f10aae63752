#include "tools/lucky/commands/bench/baselines.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>
#include <zmq.h>

#include "daemon/util/clock.h"
#include "daemon/util/files.h"

enum { WRITEBACK_BYTES = 8 << 20 };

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

/* Starting write-back early is fastest, so a file of many frames starts it after each few. */
static bool write_frames(int fd, const lk_frame_loop *loop, int first, int count, lk_error *error)
{
    const size_t bytes = lk_format_bytes(loop->format);
    const int frames_per_writeback = (int)LK_CEIL_DIV(WRITEBACK_BYTES, bytes);
    for (int i = 0; i < count; i++) {
        if (!lk_write_at(fd, lk_frame_loop_at(loop, first + i), bytes, i * bytes, error))
            return false;
        if ((i + 1) % frames_per_writeback == 0 || i + 1 == count)
            sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    }
    return true;
}

/* Writes so many `frames` to file `number`, or syncs that file if `frames` is 0. */
static bool write_or_sync(const lk_bare_writer *self, int number, int frames, lk_error *error)
{
    const lk_path path = lk_path_of("%s/plain.%d", self->folder, number);
    const int fd = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0)
        return lk_fail_errno(error, "cannot create %s", path.text);
    const bool ok = frames ? write_frames(fd, self->loop, number, frames, error)
                           : fsync(fd) == 0 || lk_fail_errno(error, "fsync failed");
    close(fd);
    return ok ? !lk_bench_interrupted(error) : lk_fail_prefix(error, "%s", path.text);
}

bool lk_bare_write(lk_bare_writer *self, int bursts, int in_cube, double *gb_per_s, lk_error *error)
{
    const lk_frame_loop *loop = self->loop;
    const int in_first_file = LK_MAX(LK_MIN(in_cube, loop->frames), 1);
    const int64_t start_ns = lk_clock_ns();
    bool ok = true;
    for (int burst = 0; ok && burst < bursts; burst++) {
        const int first = self->files;
        self->files += 1 + loop->frames - in_first_file;
        for (int i = first; ok && i < self->files; i++)
            ok = write_or_sync(self, i, i == first ? in_first_file : 1, error);
        for (int i = first; ok && i < self->files; i++)
            ok = write_or_sync(self, i, 0, error);
    }
    *gb_per_s = (double)lk_format_bytes(loop->format) * loop->frames * bursts /
                (double)(lk_clock_ns() - start_ns);
    return ok;
}
