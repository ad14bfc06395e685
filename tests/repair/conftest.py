import pytest

from tests.simulation.world import World


@pytest.fixture
def fleet():
    """Makes simulated nodes, each busy with a job. Whatever the test shows, no guard may have been broken."""
    worlds = []

    def make(count=1, mode="repair", **settings):
        worlds.append(world := World(size=2, mode=mode, **settings))
        nodes = [world.add() for _ in range(count)]
        world.run(10)
        return world, *nodes

    yield make
    assert [it for world in worlds for it in world.audit.violations] == []
