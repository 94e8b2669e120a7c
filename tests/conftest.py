import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import EXAMPLES, mock_model
from hypothesis import settings

from lensfold.api.warm_up import warm_up_strong_lensing, warm_up_weak_lensing

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _compiled():
    warm_up_strong_lensing()
    warm_up_weak_lensing()


@pytest.fixture(scope="session")
def shared():
    """Other people's data, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the published clusters in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def mock():
    """The jackknife paper's lens with eight noisy triples."""
    return mock_model(8, np.random.default_rng(5))


@pytest.fixture
def example(tmp_path, monkeypatch):
    """A private copy of the simulated example, as the working folder."""
    shutil.copytree(EXAMPLES / "simulated", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
