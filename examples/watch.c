/* Prints the events of every daemon whose `publish` endpoint is an argument. */
#include <luckyd.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    const char *const *endpoints = (const char *const *)argv + 1;
    luckyd_error error;
    luckyd_event event;
    luckyd_watcher *watcher = luckyd_watcher_open(endpoints, argc - 1, NULL, &error);
    setvbuf(stdout, NULL, _IOLBF, 0);
    while (watcher && luckyd_next_event(watcher, -1, &event, &error) >= 0)
        if (event.json)
            printf("%s %s\n", endpoints[event.source], event.json);
    fprintf(stderr, "%s\n", error.text);
    luckyd_watcher_close(watcher);
    return 1;
}
