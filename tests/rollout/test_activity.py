import pytest

from delta_world.rollout import loop


async def test_the_means_are_over_time(monkeypatch):
    monkeypatch.setattr(loop, "perf_counter", iter([100, 106, 112, 124]).__next__)
    episodes = loop.Activity()

    async def look():
        return dict(episodes.now)

    assert await episodes.generating(episodes.waiting(look())) == {"generating": 1, "waiting": 1}
    metrics = episodes.take_metrics()
    assert (metrics["mean_generating"], metrics["mean_waiting"]) == pytest.approx((1, 0.25))
    assert metrics["activity"]["waiting"] == [0] * 6 + [1] * 6 + [0] * 12
    assert episodes.take_metrics() == {}
