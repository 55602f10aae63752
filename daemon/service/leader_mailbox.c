#include "daemon/service/leader_mailbox.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "daemon/protocol/event.h"
#include "daemon/util/text.h"

typedef struct mailbox {
    char leader[LK_ID_SIZE];
    int wake_fd;
    int64_t posted, taken;
    lk_leader_choice leads[LK_LEADER_CHOICES_KEPT];
} mailbox;

struct lk_leader_mailbox {
    pthread_mutex_t lock; /* guards the rest */
    mailbox *boxes[LK_MAX_CHANNELS];
};

lk_leader_mailbox *lk_leader_mailbox_new(void)
{
    lk_leader_mailbox *self = calloc(1, sizeof *self);
    if (self)
        pthread_mutex_init(&self->lock, NULL);
    return self;
}

void lk_leader_mailbox_free(lk_leader_mailbox *self)
{
    if (self)
        pthread_mutex_destroy(&self->lock);
    free(self);
}

bool lk_leader_mailbox_subscribe(lk_leader_mailbox *self, int number, const char *leader,
                                 int wake_fd, lk_error *error)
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

static lk_leader_choice_frame read_frame(const json_t *entry, int count)
{
    const int group = lk_entry_group(entry);
    lk_shift shift = {0};
    const bool placed = lk_entry_shift(entry, &shift);
    return (lk_leader_choice_frame){
        lk_entry_is_good(entry),
        strcmp(lk_json_string_at(entry, "verdict"), lk_verdict_names[LK_MISSING]) == 0,
        (int)lk_json_integer_at(entry, "rank"),
        group > 0 && group < count ? group : 0,
        {.placed = placed, .rows = (float)shift.rows, .cols = (float)shift.cols}};
}

static void read_lead(lk_leader_choice *lead, const json_t *event)
{
    const json_t *frames = json_object_get(event, "frames");
    lk_format format;
    snprintf(lead->id, sizeof lead->id, "%s", lk_json_string_at(event, "burst"));
    snprintf(lead->name, sizeof lead->name, "%s", lk_json_string_at(event, "name"));
    snprintf(lead->time, sizeof lead->time, "%s", lk_json_string_at(event, "time"));
    lead->shape = lk_event_format(event, &format) ? format.shape : (lk_shape){0};
    lead->count = (int)LK_MIN(json_array_size(frames), LK_MAX_FRAMES);
    lead->ranked = false;
    for (int i = 0; i < lead->count; i++) {
        lead->frames[i] = read_frame(json_array_get(frames, i), lead->count);
        lead->ranked |= lead->frames[i].rank > 0;
    }
}

void lk_leader_mailbox_post(lk_leader_mailbox *self, const json_t *event)
{
    pthread_mutex_lock(&self->lock);
    for (int i = 0; i < LK_MAX_CHANNELS; i++) {
        mailbox *box = self->boxes[i];
        if (!box || strcmp(box->leader, lk_json_string_at(event, "channel")) != 0)
            continue;
        read_lead(&box->leads[box->posted++ % LK_LEADER_CHOICES_KEPT], event);
        box->taken = LK_MAX(box->taken, box->posted - LK_LEADER_CHOICES_KEPT);
        eventfd_write(box->wake_fd, 1);
    }
    pthread_mutex_unlock(&self->lock);
}

bool lk_leader_mailbox_take(lk_leader_mailbox *self, int number, lk_leader_choice *lead)
{
    pthread_mutex_lock(&self->lock);
    mailbox *box = self->boxes[number];
    const bool any = box && box->taken < box->posted;
    if (any)
        lk_leader_choice_copy(lead, &box->leads[box->taken++ % LK_LEADER_CHOICES_KEPT]);
    pthread_mutex_unlock(&self->lock);
    return any;
}
