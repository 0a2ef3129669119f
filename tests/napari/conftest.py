import os
import shutil
import sys
import time

import pytest


@pytest.fixture(scope="session")
def application(tmp_path_factory):
    """Qt on a screen: on Linux a private Xvfb, so that no window appears and OpenGL works without a GPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAPARI_CONFIG", str(tmp_path_factory.mktemp("napari") / "settings.yaml"))
        pytest.importorskip("napari")
        pytest.importorskip("qtpy.QtWidgets", exc_type=ImportError)
        if sys.platform == "linux":
            if not shutil.which("Xvfb"):
                pytest.skip("Xvfb is not installed")
            patch.setenv("DISPLAY", start_xvfb())
            patch.setenv("QT_QPA_PLATFORM", "xcb")
        from napari.qt import get_qapp

        yield get_qapp()


def start_xvfb():
    # Qt aborts if its screen goes first, so the server ends by itself when this process lets go of it.
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1600x1000x24", "-nolisten", "tcp", "-terminate"]
    read, write = os.pipe()
    os.posix_spawnp("Xvfb", command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, write, 1)])
    os.close(write)
    with os.fdopen(read) as output:
        return f":{int(output.readline())}"


@pytest.fixture(scope="session")
def window(application):
    import napari

    viewer = napari.Viewer()
    viewer.window.resize(1400, 860)
    yield viewer
    viewer.close()


@pytest.fixture
def viewer(window, monkeypatch):
    """The one window, emptied. An exception in a Qt slot fails the test."""
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: errors.append(error))
    window.layers.clear()
    yield window
    if errors:
        raise errors[0]


@pytest.fixture
def wait(application):
    def until(condition):
        deadline = time.monotonic() + 120
        application.processEvents()
        while not condition():
            assert time.monotonic() < deadline
            application.processEvents()
            time.sleep(0.01)

    return until
