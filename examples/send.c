/* Sends ten frames from standard input to the endpoint in argv[1], and prints the result. */
#include <luckyd.h>
#include <stdint.h>
#include <stdio.h>

static uint16_t pixels[10][48][64]; /* stands in for a camera's buffers */

int main(int argc, char **argv)
{
    luckyd_error error = {"usage: send ENDPOINT < PIXELS"};
    luckyd_result result = {.refusal = error.text};
    luckyd_sender *sender = argc == 2 ? luckyd_sender_open(argv[1], NULL, &error) : NULL;
    luckyd_frame frame = {.burst = "sun", .count = 10, .rows = 48, .columns = 64, .type = "uint16"};
    bool ok = sender && fread(pixels, sizeof pixels, 1, stdin) == 1;
    for (; ok && frame.index < frame.count; frame.index++) {
        frame.pixels = pixels[frame.index];
        ok = luckyd_send(sender, &frame, &error);
    }
    ok = ok && luckyd_wait(sender, -1, &result, &error) == 1 && !result.refusal;
    puts(ok ? result.event : result.refusal);
    luckyd_sender_close(sender);
    return !ok;
}
