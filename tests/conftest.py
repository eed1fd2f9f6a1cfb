import gc
import os
import shutil
import tempfile

import pytest

from tensorexpr import driver

# A fault that bound inference survives by widening must still fail a test.
FAULT_FILTER = "error:bounds are widened after a fault"


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run sweeps whole, not a sample")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", FAULT_FILTER)
    gc.set_threshold(100_000)  # lowering makes many nodes, and each collection walks torch's heap
    if "TENSOREXPR_CACHE_DIR" not in os.environ:
        folder = os.environ["TENSOREXPR_CACHE_DIR"] = tempfile.mkdtemp(prefix="tensorexpr-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture
def exhaustive(request):
    return request.config.getoption("--exhaustive")


@pytest.fixture(autouse=True)
def _fresh_lowering(request):
    """The cache cannot see that a test has patched the compiler."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("monkeypatch").setattr(driver, "program_key", lambda *_: None)
