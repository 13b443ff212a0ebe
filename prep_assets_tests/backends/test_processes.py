"""Worker processes, started from a process that has threads."""

import operator
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from prep_assets.backends.processes import ordered_map, unordered_map
from prep_assets.errors import UnexpectedError

LOCK = threading.Lock()


def can_lock(_):
    return LOCK.acquire(blocking=False) and not LOCK.release()


def surroundings(_):
    return os.getcwd(), os.environ.get("FOR_THE_WORKER")


def first_is_slow(number):
    time.sleep(0 if number else 0.2)
    return os.getpid(), 1 / (5 - number)


def mapped(function, items):
    with ordered_map(function, items, 2) as results:
        return list(results)


def test_a_worker_inherits_no_lock_that_a_thread_holds():
    with LOCK:
        assert mapped(can_lock, range(2)) == [True, True]


def test_a_worker_has_the_folder_and_environment_of_its_start(tmp_path, monkeypatch):
    monkeypatch.setenv("FOR_THE_WORKER", "before")
    assert mapped(surroundings, [0]) == [(os.getcwd(), "before")]
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FOR_THE_WORKER")
    assert mapped(surroundings, [0]) == [(str(tmp_path), None)]


def test_results_and_errors_come_in_order_and_the_workers_are_gone_afterwards():
    found = []
    with pytest.raises(ZeroDivisionError), ordered_map(first_is_slow, range(9), 2) as results:
        for result in results:
            found.append(result)
    assert [value for _, value in found] == [1 / 5, 1 / 4, 1 / 3, 1 / 2, 1]
    assert not any(psutil.pid_exists(pid) for pid, _ in found)


def test_a_killed_worker_is_an_error_and_a_killed_server_is_replaced():
    with pytest.raises(UnexpectedError, match="killed"):
        mapped(os._exit, [1])
    server = psutil.Process(*mapped(operator.call, [os.getppid]))
    server.send_signal(signal.SIGKILL)
    while server.status() != psutil.STATUS_ZOMBIE or server.num_threads() > 1:  # Any thread holds its socket open.
        time.sleep(0.01)
    assert mapped(abs, [-1]) == [1]
    assert mapped(operator.call, [os.getppid]) != [server.pid]


def test_a_script_with_no_guard_is_not_run_again(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import threading, time\nfrom prep_assets.backends.processes import ordered_map\n"
        "threading.Thread(target=time.sleep, args=(60,), daemon=True).start()\n"
        "with ordered_map(abs, [-1, -2], 2) as results:\n    print(list(results))\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True, timeout=30) == "[1, 2]\n"


def dies_in_company(folder):
    yield from ()
    if folder is None:
        return time.sleep(0.1)
    if not folder.exists():
        folder.mkdir()
        os._exit(9)
    return len(psutil.Process().parent().children())


def test_an_item_whose_worker_died_is_tried_again_alone(tmp_path):
    found = dict(unordered_map(dies_in_company, [None, tmp_path / "tried", None], 2, str))
    assert found == {None: None, tmp_path / "tried": 1}


def test_a_server_that_was_forked_sees_deaths_and_lets_workers_have_workers(tmp_path):
    (tmp_path / "nested.py").write_text(
        "from prep_assets.backends.processes import unordered_map\n"
        "def call(item):\n    yield from ()\n    return item[0](item[1])\n"
        "def inner(item):\n    return [result for _, result in unordered_map(call, [item], 2, lambda _: 'killed')]\n"
    )
    script = "import os\nfrom nested import inner\nprint(inner((os._exit, 9)), inner((inner, (abs, -1))))"
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=one_thread, text=True, timeout=20)
    assert found == "['killed'] [[1]]\n"
