"""The stored form of a checkpoint's counters."""

from emojax.runs.training_progress import TrainingProgress


def test_from_json_and_to_json_map_each_released_key_to_its_field():
    stored = {
        "step": 50,
        "tokens": 900,
        "best_step": 25,
        "best_loss": 1.5,
        "failures": 1,
        "skipped": 3,
        "skipped_in_a_row": 2,
        "checksums": {"params": 7},
    }
    progress = TrainingProgress.from_json(stored)
    assert progress == TrainingProgress(
        step=50,
        token_count=900,
        best_step=25,
        best_loss=1.5,
        validations_without_improvement=1,
        skipped_step_count=3,
        consecutive_skip_count=2,
    )
    assert progress.to_json() == stored
