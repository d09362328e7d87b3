"""The promises hold after each step of a seeded history of faults. The README has the method."""

import os

import pytest

from dials import Dials
from simulation import PostgresWorld, World, config

FAULTS = int(os.environ.get("WARDKEY_SIMULATED_FAULTS", "250"))
FAULTS_PER_SEED = 125
# Most faults of PostgreSQL take a second, to start it again.
POSTGRES_SEEDS, POSTGRES_FAULTS_PER_SEED = max(1, FAULTS // 1000), 40


@pytest.mark.parametrize("seed", range(FAULTS // FAULTS_PER_SEED))
def test_nothing_is_lost_or_doubled(cluster, outside, tmp_path, seed):
    dials = Dials(tmp_path)
    ledger = cluster(None, config(outside)).start(environment=dials.environment | {"POWER_CAN_FAIL": "1"})
    simulate(World(ledger, dials, outside, seed), FAULTS_PER_SEED)


@pytest.mark.parametrize("seed", range(POSTGRES_SEEDS))
def test_nothing_is_lost_or_doubled_on_postgres(cluster, own_postgres, outside, seed):
    dials = Dials(own_postgres.folder)
    own_postgres.environment = dials.environment | {"POWER_CAN_FAIL": "1"}
    ledger = cluster(own_postgres.start().url, config(outside)).start()
    simulate(PostgresWorld(ledger, dials, outside, seed, own_postgres), POSTGRES_FAULTS_PER_SEED)


def simulate(world, faults):
    while world.counts["faults"] < faults:
        world.step()
    world.check_all()
    print(dict(sorted(world.counts.items())))
