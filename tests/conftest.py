import os

import hypothesis
import pytest

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # tiny models compile for longer than they run

_PATIENT = {
    "deadline": None,
    "database": None,
    "suppress_health_check": list(hypothesis.HealthCheck),
}
hypothesis.settings.register_profile("quick", max_examples=100, derandomize=True, **_PATIENT)
hypothesis.settings.register_profile("long", max_examples=10_000, derandomize=False, **_PATIENT)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--thorough", action="store_true", help="kill runs 20 times, and disrupt LeViLM's too"
    )


def pytest_generate_tests(metafunc):
    """The trainer cannot tell the models apart, so its slowest tests take one by default."""
    if "disrupted_model" in metafunc.fixturenames:
        thorough = metafunc.config.getoption("--thorough")
        metafunc.parametrize("disrupted_model", ["kevili", "levilm"] if thorough else ["kevili"])


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Prepared data and compiled programs are shared by the tests, and not with the user."""
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["SKVG_CACHE"] = str(shared / "cache")


def pytest_collection_modifyitems(items):
    """The longest first, so that the workers end together."""
    items.sort(key=lambda item: item.path.parent.name != "training")
