import signal
from pathlib import Path

import pytest
from hypothesis import settings

from synth.runtime import threads

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")

# A shell starts a background job with Ctrl-C ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _isolate_state_directory(tmp_path_factory):
    """Keep the sessions that `synth paint` stores out of the user's state directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def shared_data():
    """Public benchmark data that may not be shipped."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the benchmark data is not in ../shared/data")
    return directory


@pytest.fixture
def set_threads():
    """`synth.set_threads`, undone after the test."""
    original_count = threads.get_thread_count()
    yield threads.set_threads
    threads.set_threads(original_count)
