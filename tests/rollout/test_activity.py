import pytest

from delta_world.rollout import activity


async def test_the_means_are_over_time(monkeypatch):
    monkeypatch.setattr(activity, "perf_counter", iter([100, 106, 112, 124]).__next__)
    episodes = activity.Activity()

    async def look():
        return dict(episodes.now)

    assert await episodes.generating(episodes.waiting(look())) == {"generating": 1, "waiting": 1}
    figures = episodes.take_figures()
    assert (figures["mean_generating"], figures["mean_waiting"]) == pytest.approx((1, 0.25))
    assert figures["activity"]["waiting"] == [0] * 6 + [1] * 6 + [0] * 12
    assert episodes.take_figures() == {}
