"""The phase, KL weight and learning rate of each step."""

import json

import pytest

from emojax.runs.schedule import Schedule
from emojax.runs.settings import resolve_new_settings
from tests.support import tiny
from tests.support.paths import STORED_RUNS


def build_schedule(overrides, steps_per_epoch):
    return Schedule.from_config(resolve_new_settings(overrides), tiny.build_family().phases, steps_per_epoch)


def test_from_config_reproduces_the_paper_schedule_for_the_paper_preset():
    schedule = build_schedule({"preset": "paper"}, steps_per_epoch=26_773)
    assert [schedule.get_phase_index(step) for step in (1, 200_000, 200_001, 999_999)] == [0, 0, 1, 1]
    assert list(schedule.iterate_phase_ranges(11, 500_000)) == [(0, range(11, 200_001)), (1, range(200_001, 500_001))]
    assert [schedule.get_kl_weight(step) for step in (225_000, 300_000, 999_999)] == [0.25, 1, 1]
    assert [schedule.is_objective_final(step) for step in (200_000, 299_999, 300_000)] == [False, False, True]
    assert {schedule.get_learning_rate(step) for step in (1, 200_001, 999_999)} == {2e-4}


@pytest.mark.parametrize(
    ("overrides", "step_count"),
    [({}, 80), ({"steps": 1}, 1), ({"steps": 900}, 900), ({"epochs": 1000}, 10_000), ({"steps": 7, "epochs": 1}, 7)],
)
def test_schedule_ends_at_kl_weight_1_and_keeps_the_final_learning_rate_for_any_length(overrides, step_count):
    schedule = build_schedule(overrides, steps_per_epoch=10)
    assert schedule.step_count == step_count
    assert schedule.is_objective_final(step_count)
    assert schedule.get_learning_rate(step_count) == pytest.approx(0.012 * 0.05)
    assert schedule.get_learning_rate(2 * step_count) == schedule.get_learning_rate(step_count)


def test_to_json_inverts_from_json_for_a_released_run():
    stored = json.loads((STORED_RUNS / "keywords" / "run.json").read_text())["schedule"]
    schedule = Schedule.from_json(stored)
    assert schedule.phase_offsets == stored["starts"]
    assert schedule.kl_anneal_lengths == stored["anneals"]
    assert json.dumps(schedule.to_json()) == json.dumps(stored)
