"""The promises hold after each step of a seeded history of faults. The README has the method."""

import os

import pytest

from dials import Dials
from simulation import World, config

FAULTS = int(os.environ.get("WARDKEY_SIMULATED_FAULTS", "250"))
FAULTS_PER_SEED = 125


@pytest.mark.parametrize("seed", range(FAULTS // FAULTS_PER_SEED))
def test_nothing_is_lost_or_doubled(cluster, outside, tmp_path, seed):
    dials = Dials(tmp_path)
    ledger = cluster(None, config(outside)).start(environment=dials.environment | {"POWER_CAN_FAIL": "1"})
    world = World(ledger, dials, outside, seed)
    while world.counts["faults"] < FAULTS_PER_SEED:
        world.step()
    world.check_all()
    print(dict(sorted(world.counts.items())))
