"""`emojax.fit`: its parameters, its callback, and what it leaves unchanged."""

import asyncio
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import emojax
from emojax.errors import TrainingInterruptedError, UserError
from emojax.runs.checkpoints import CheckpointStore
from tests.support.processes import read_metrics
from tests.support.runs import (
    assert_trees_equal,
    copy_run,
    load_model,
    read_run_settings,
    read_step_metrics,
    reuse_traced_steps,
)

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def traced_steps():
    with reuse_traced_steps():
        yield


@pytest.fixture
def workdir(toy_run, tmp_path):
    """A copy of the toy run, which has finished at step 300, and validates every 25 steps."""
    return copy_run(toy_run, tmp_path)


def read_latest_step(workdir):
    return CheckpointStore(workdir).read_progress().step


def test_fit_gives_the_same_parameters_as_the_command(toy_run, toy_data, tmp_path):
    responder = emojax.fit(
        str(tmp_path),
        data=toy_data,
        **{f"{name}_size": 32 for name in ("word", "encoder", "decoder", "attention")},
        **{f"{name}_size": 8 for name in ("emotion", "latent", "latent_hidden")},
        steps=300,
        batch_size=np.int64(16),
        buckets=1,
        valid_examples=32,
        learning_rate=np.float64(0.01),
    )
    assert_trees_equal(responder.model.params, load_model(toy_run.workdir).params)
    # The checksums cover the bytes of the last step's parameters and optimizer state.
    actual, expected = (CheckpointStore(path).read_progress().checksums for path in (tmp_path, toy_run.workdir))
    assert actual.keys() == {"params", "optimizer"}
    assert actual == expected
    assert (tmp_path / "settings.json").read_text() == (toy_run.workdir / "settings.json").read_text()


def test_run_that_the_callback_stops_resumes_to_the_same_parameters(toy_run, tmp_path):
    records = []

    def stop_at_selected_steps(record):
        records.append(record)
        return record["step"] in (30, 240)  # a step without a checkpoint, and the last step of the first phase

    for expected_step in (30, 240, 300):
        responder = emojax.fit(tmp_path, callback=stop_at_selected_steps, **read_run_settings(toy_run))
        assert read_latest_step(tmp_path) == expected_step
    assert records == read_metrics(tmp_path)
    assert read_step_metrics(tmp_path) == read_step_metrics(toy_run.workdir)
    assert_trees_equal(responder.model.params, load_model(toy_run.workdir).params)


def test_exception_of_the_callback_propagates_and_releases_the_run(workdir):
    def fail_at_step_330(record):
        if record["step"] == 330:
            raise ValueError("from the callback")

    with pytest.raises(ValueError, match="from the callback"):
        emojax.fit(workdir, steps=400, callback=fail_at_step_330)
    assert read_latest_step(workdir) == 325
    emojax.fit(workdir, stop_after=1)
    assert read_latest_step(workdir) == 326


def test_fit_runs_in_an_event_loop_of_another_thread_and_calls_back_in_it(workdir):
    callback_threads = set()

    async def run_cell():
        emojax.fit(workdir, steps=330, callback=lambda _: callback_threads.add(threading.current_thread()))
        return threading.current_thread()

    with ThreadPoolExecutor(max_workers=1) as executor:
        calling_thread = executor.submit(asyncio.run, run_cell()).result()
    assert callback_threads == {calling_thread}
    assert read_latest_step(workdir) == 330


@pytest.mark.parametrize(
    ("handler", "expected_error"),
    [(signal.default_int_handler, KeyboardInterrupt), (lambda *_: None, TrainingInterruptedError)],
)
def test_interrupt_saves_and_then_reaches_the_handler_of_the_caller(workdir, handler, expected_error):
    def interrupt_at_step_310(record):
        if record["step"] == 310:
            signal.raise_signal(signal.SIGINT)

    previous_handler = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(expected_error):
            emojax.fit(workdir, steps=400, callback=interrupt_at_step_310)
        assert signal.getsignal(signal.SIGINT) is handler
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert read_latest_step(workdir) == 311


def test_settings_override_the_config_file(workdir, tmp_path):
    config_path = tmp_path / "config.json"
    config_path.write_text(json.dumps({"patience": 7, "log_every": 5}))
    settings = emojax.fit(workdir, config=config_path, log_every=2).model.run.settings
    assert (settings.patience, settings.log_every) == (7, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"learning_rat": 0.1}, "learning_rat.*did you mean learning_rate"),
        ({"batch_size": "16"}, "`batch_size` must be of type int"),
        ({"stop_after": 1.5}, "`stop_after` must be"),
        ({"callback": [print]}, "`callback` must be a function"),
        ({"tracker": "comet"}, "`tracker` must be one of wandb, mlflow"),
    ],
)
def test_fit_rejects_an_invalid_argument_before_it_creates_the_directory(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        emojax.fit(tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()
