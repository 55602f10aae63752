#include "daemon/service/board.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "daemon/io/text.h"

typedef struct mailbox {
    char leader[LK_ID_SIZE];
    int wake_fd;
    int64_t posted, taken;
    lk_lead leads[LK_LEADS_KEPT];
} mailbox;

struct lk_board {
    pthread_mutex_t lock; /* guards the rest */
    mailbox *boxes[LK_MAX_CHANNELS];
};

lk_board *lk_board_new(void)
{
    lk_board *self = calloc(1, sizeof *self);
    if (self)
        pthread_mutex_init(&self->lock, NULL);
    return self;
}

void lk_board_free(lk_board *self)
{
    if (self)
        pthread_mutex_destroy(&self->lock);
    free(self);
}

bool lk_board_subscribe(lk_board *self, int number, const char *leader, int wake_fd,
                        lk_error *error)
{
    mailbox *box = leader[0] ? calloc(1, sizeof *box) : NULL;
    if (box) {
        snprintf(box->leader, sizeof box->leader, "%s", leader);
        box->wake_fd = wake_fd;
    }
    pthread_mutex_lock(&self->lock);
    free(self->boxes[number]);
    self->boxes[number] = box;
    pthread_mutex_unlock(&self->lock);
    return box || !leader[0] || lk_fail_memory(error);
}

static void read_lead(lk_lead *lead, const json_t *event)
{
    const json_t *frames = json_object_get(event, "frames");
    *lead = (lk_lead){.count = (int)LK_MIN(json_array_size(frames), LK_MAX_FRAMES)};
    snprintf(lead->id, sizeof lead->id, "%s", lk_json_string_at(event, "burst"));
    snprintf(lead->time, sizeof lead->time, "%s", lk_json_string_at(event, "time"));
    for (int i = 0; i < lead->count; i++) {
        const json_t *entry = json_array_get(frames, i);
        const bool good =
            strcmp(lk_json_string_at(entry, "verdict"), lk_verdict_names[LK_GOOD]) == 0;
        lead->good[i / 8] |= good << i % 8;
        lead->ranked |= lk_json_integer_at(entry, "rank") > 0;
    }
}

void lk_board_post(lk_board *self, const json_t *event)
{
    pthread_mutex_lock(&self->lock);
    for (int i = 0; i < LK_MAX_CHANNELS; i++) {
        mailbox *box = self->boxes[i];
        if (!box || strcmp(box->leader, lk_json_string_at(event, "channel")) != 0)
            continue;
        read_lead(&box->leads[box->posted++ % LK_LEADS_KEPT], event);
        box->taken = LK_MAX(box->taken, box->posted - LK_LEADS_KEPT);
        eventfd_write(box->wake_fd, 1);
    }
    pthread_mutex_unlock(&self->lock);
}

bool lk_board_take(lk_board *self, int number, lk_lead *lead)
{
    pthread_mutex_lock(&self->lock);
    mailbox *box = self->boxes[number];
    const bool any = box && box->taken < box->posted;
    if (any)
        *lead = box->leads[box->taken++ % LK_LEADS_KEPT];
    pthread_mutex_unlock(&self->lock);
    return any;
}
