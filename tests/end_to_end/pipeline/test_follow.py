"""A synchronised camera keeps the frames that its leader keeps, or says why it does not."""

import signal

import pytest
from support.checks import check_ranking, check_stored, indices
from support.harness import alarm_codes, wait_until, wait_until_read
from support.reference import make_burst

pytestmark = pytest.mark.threads

LEADING, FOLLOWING = make_burst(10, seed=1), make_burst(10, seed=2)
NOON = {"burst": "b", "time": "2026-03-14T12:00:00"}
FOLLOWED = {"leader": "halpha", "followed": True, "reason": None}


class Pair:
    def __init__(self, harness, timeout_ms=600_000, **settings):
        follower = {"name": "white", "follow": "halpha", "keep": 0.7, "timeout_ms": timeout_ms}
        channels = [follower | settings, {"name": "halpha"}]
        self.daemon = harness.daemon(channels, metric="gradient", keep=0.3).start()
        self.connect()

    def connect(self):
        self.leader, self.follower = self.daemon.sender("halpha"), self.daemon.sender("white")

    def store(self, leader_first, leading=LEADING, following=FOLLOWING, **fields):
        if leader_first:
            return self.leader.store(leading, **fields), self.follower.store(following, **fields)
        self.follower.send_burst(following, **fields)
        wait_until_read(self.follower)
        return self.leader.store(leading, **fields), self.follower.reply("stored")


def check_follows(leader_event, event):
    assert (event["follow"], indices(event, "good")) == (FOLLOWED, indices(leader_event, "good"))


@pytest.mark.parametrize("leader_first", [True, False])
def test_the_same_indices_are_kept_whichever_comes_first(harness, leader_first):
    pair = Pair(harness)
    leader_event, event = pair.store(leader_first, **NOON)
    check_follows(leader_event, event)
    assert (leader_event["follow"], event["counts"]["good"]) == (None, 3)
    assert {event["frames"][index]["rank"] for index in indices(event, "good")} != {1, 2, 3}
    check_stored(event, FOLLOWING, pair.daemon.root)


@pytest.mark.parametrize("leader_first", [True, False])
def test_an_id_that_is_used_again_follows_the_new_burst(harness, leader_first):
    pair = Pair(harness)
    for seed in range(3, 7):
        bursts = make_burst(10, seed=seed), make_burst(10, seed=10 + seed)
        check_follows(*pair.store(leader_first, *bursts, burst="b"))


def test_an_unused_leader_choice_is_not_given_to_a_later_burst(harness):
    pair = Pair(harness)
    pair.leader.store(make_burst(10, seed=3), burst="b", time="2026-03-14T11:00:00")
    check_follows(*pair.store(False, **NOON))


def send_timed(sender, frames, burst, start_s):
    """A frame every 10 ms."""
    for index, pixels in enumerate(frames):
        time = f"2026-03-14T12:00:{start_s + index / 100:06.3f}"
        sender.send_frame(pixels, burst=burst, index=index, count=len(frames), time=time)


@pytest.mark.parametrize("leader_first", [True, False])
def test_bursts_of_other_ids_are_paired_by_time(harness, leader_first):
    """They come ten a second, and the follower misses one, so its neighbours are near as well."""
    pair = Pair(harness)
    sends = [(pair.leader, make_burst(10, seed=n), f"h{n}", n / 10) for n in range(4)]
    sends += [(pair.follower, make_burst(10, seed=9 + n), f"w{n}", n / 10 + 0.02) for n in (1, 3)]
    for send in sends if leader_first else sends[4:] + sends[:4]:
        send_timed(*send)
    leader_event = [pair.leader.reply("stored") for _ in range(4)]
    assert len({tuple(indices(each, "good")) for each in leader_event}) == 4
    for number in (1, 3):
        check_follows(leader_event[number], pair.follower.reply("stored"))


def test_clocks_that_differ_by_more_than_a_burst_lasts_still_pair(harness):
    pair = Pair(harness, timeout_ms=300)
    send_timed(pair.leader, LEADING, "h", 0)
    leader_event = pair.leader.reply("stored")
    send_timed(pair.follower, FOLLOWING, "w", 0.6)
    check_follows(leader_event, pair.follower.reply("stored"))


def test_an_alarm_lasts_while_the_follower_keeps_failing_to_follow(harness):
    pair = Pair(harness, timeout_ms=300)
    for _ in range(3):
        assert "follow" not in alarm_codes(pair.daemon.status())
        pair.follower.store(FOLLOWING)
    wait_until(lambda: "follow" in alarm_codes(pair.daemon.status()), "the alarm")
    check_follows(*pair.store(True, **NOON))
    wait_until(lambda: "follow" not in alarm_codes(pair.daemon.status()), "the alarm's end")


def test_the_followers_invalid_frames_stay_invalid(harness):
    pair = Pair(harness)
    good = indices(pair.leader.store(LEADING, **NOON), "good")
    frames = FOLLOWING.copy()
    frames[good[0]] = 0
    event = pair.follower.store(frames, **NOON)
    assert (indices(event, "invalid"), indices(event, "good")) == (good[:1], good[1:])


@pytest.mark.parametrize(
    ("leading", "fields", "why"),
    [
        (LEADING, {"burst": "other", "time": "2026-03-14T12:00:01.5"}, "never came"),
        (LEADING, {"kind": "flat"}, "is unranked"),
        (LEADING * 0, {}, "is unranked"),
        (LEADING[:9], {}, "differs in length"),
        (LEADING, {"time": "2026-03-14T12:00:01.5"}, "differs in time"),
    ],
)
def test_a_follower_that_cannot_follow_ranks_for_itself_and_says_why(harness, leading, fields, why):
    pair = Pair(harness, timeout_ms=700)
    pair.leader.store(leading, **NOON | fields)
    event = pair.follower.store(FOLLOWING, **NOON)
    assert event["follow"] == FOLLOWED | {"followed": False, "reason": f"the leader's burst {why}"}
    check_ranking(event, FOLLOWING, "gradient")


def test_a_follower_whose_memory_is_full_still_gives_up_waiting(harness):
    pair, frames = Pair(harness, timeout_ms=500, memory_mib=1), make_burst(2, (400, 400))
    bursts = [pair.follower.send_burst(frames) for _ in range(3)]
    assert [pair.follower.reply("stored")["burst"] for _ in bursts] == bursts


def test_after_a_crash_the_leaders_resent_burst_still_leads(harness):
    pair = Pair(harness)
    first = pair.leader.store(LEADING, **NOON)
    pair.daemon.restart(signal.SIGKILL)
    pair.connect()
    again, event = pair.store(False, **NOON)
    assert again["repeat"]
    check_follows(first, event)
    assert pair.follower.store(FOLLOWING, **NOON)["repeat"]


@pytest.mark.parametrize(
    ("leaders", "expected_text"),
    [
        (["a", None, None], "cannot follow itself"),
        (["b", "a", None], "cannot follow b, which follows a"),
        (["b", "c", None], "cannot follow b, which follows c"),
        (["d", None, None], "no such channel"),
    ],
)
def test_chains_and_cycles_are_settings_errors(harness, leaders, expected_text):
    channels = [{"name": name, "follow": lead} for name, lead in zip("abc", leaders, strict=True)]
    config = harness.daemon(channels).config
    message = harness.luckyd("--config", config, "--check", status=2).stderr
    assert (message.startswith(f"{config}:"), expected_text in message) == (True, True)
