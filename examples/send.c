/* Sends a burst to the endpoint in argv[1], and prints its `stored` event. */
#include <luckyd.h>
#include <stdint.h>
#include <stdio.h>

static uint16_t pixels[10][480][640]; /* the camera's buffers */

int main(int argc, char **argv)
{
    luckyd_error error = {"usage: send ENDPOINT"};
    luckyd_result result;
    luckyd_sender *sender = argc == 2 ? luckyd_sender_open(argv[1], NULL, &error) : NULL;
    luckyd_frame frame = {
        .burst = "example", .count = 10, .rows = 480, .columns = 640, .type = "uint16"};
    bool ok = sender != NULL;
    for (; ok && frame.index < frame.count; frame.index++) {
        frame.pixels = pixels[frame.index];
        ok = luckyd_send(sender, &frame, &error);
    }
    ok = ok && luckyd_wait(sender, -1, &result, &error) == 1;
    puts(!ok ? error.text : result.refusal ? result.refusal : result.event);
    luckyd_sender_close(sender);
    return !ok || result.refusal;
}
