"""Work that is done in spare time."""

import threading
import time
from functools import partial

import pytest

from boms._engine import ahead


def test_jobs_run_in_order_while_the_caller_waits(monkeypatch):
    monkeypatch.setattr(ahead, "CPU_COUNT", 1000)
    done, last = [], threading.Event()
    with ahead.in_spare_time([partial(done.append, 1), partial(done.append, 2), last.set]):
        assert last.wait(60)
    assert done == [1, 2]


def test_no_job_starts_while_the_cores_are_busy_or_after_the_block(monkeypatch):
    monkeypatch.setattr(ahead, "CPU_COUNT", 0)
    done = []
    with pytest.raises(KeyError), ahead.in_spare_time([partial(done.append, 1)]):
        time.sleep(0.1)
        raise KeyError
    assert not done
    assert "boms-spare" not in [thread.name for thread in threading.enumerate()]
