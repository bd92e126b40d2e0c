from random import Random

from accy.passes.arena import Arena


def test_live_ranges_never_overlap_and_all_space_comes_back():
    random, arena, live = Random(0), Arena(0, 1000), {}
    for _ in range(2000):
        if live and random.random() < 0.5:
            start = random.choice(list(live))
            arena.free(start, live.pop(start))
        elif (start := arena.allocate(size := random.randint(1, 100))) is not None:
            assert start + size <= 1000
            assert all(start + size <= other or other + length <= start for other, length in live.items())
            live[start] = size
    for start, size in live.items():
        arena.free(start, size)
    assert arena.allocate(1000) == 0
