import pytest

from prep_assets_tests.support.speech import Log, StandIns


@pytest.fixture
def models(monkeypatch):
    return StandIns(monkeypatch)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    return Log(tmp_path / "steps.log", monkeypatch)
