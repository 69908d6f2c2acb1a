"""Saves that run in a process of their own, where they can be killed or starved."""

import errno
import multiprocessing
import os
import signal
import sys
from pathlib import Path

from saving.results import add_results, contents, vendor_data
from spatialdata import read_zarr

import boms
from boms.io._store import journal, moves

processes = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
processes.set_forkserver_preload(["spatialdata", "boms.io._save"])


def start(function, *args):
    """Returns a function that waits for the result: "died" if there is none, and the exception if one was raised."""
    receiver, sender = processes.Pipe(duplex=False)
    process = processes.Process(target=_send_result, args=(sender, function, args))
    process.start()
    sender.close()

    def result():
        try:
            return receiver.recv()
        except EOFError:
            return "died"
        finally:
            process.join()

    return result


def _send_result(sender, function, args):
    try:
        sender.send(function(*args))
    except BaseException as error:
        sender.send(error)


def run(function, *args):
    return start(function, *args)()


def second_run(store):
    """Replaces a table and the points, adds a shapes and a labels element, and removes two."""
    sdata = read_zarr(store) if store.exists() else vendor_data()
    add_results(sdata, 20, suffix="_a", confidence=False)
    return sdata


def _kill():
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))


def _fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


FAULTS = {"kill": _kill, "full disk": _fill_disk, "ctrl-c": _press_ctrl_c}


def faulty_save(store, can_exchange, fault=None, at=None):
    """Save, with `fault` just before change number `at` to the file system. Returns the list of changes."""
    sdata, steps = second_run(store), []

    def step(event, path):
        if isinstance(path, str | Path) and Path(path).is_relative_to(store.parent):
            steps.append((event, Path(path).relative_to(store.parent).as_posix()))
            if len(steps) - 1 == at:
                FAULTS[fault]()

    def audit(event, args):
        # To open a folder is to ask for a file without a name, which changes nothing in it.
        creates = event == "open" and args[2] & os.O_CREAT and not os.path.isdir(args[0])  # noqa: PTH112
        if event in ("os.remove", "shutil.rmtree") or creates:
            step(event, args[0])
        elif event == "os.rename":
            step(event, args[1])

    def exchange(a, b, real=moves._exchange):
        if can_exchange:
            step("exchange", b)
        return can_exchange and real(a, b)

    moves._exchange = exchange
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs inherit it ignored
    sys.addaudithook(audit)
    boms.io.save(sdata, store)
    return steps


def save_with_small_files(store, limit):
    """The kernel itself refuses writes beyond `limit` bytes. Returns the error, and whether `sdata` is unharmed."""
    import resource

    sdata = second_run(store)
    before = contents(sdata)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    try:
        boms.io.save(sdata, store)
    except OSError as error:
        return error, contents(sdata) == before
    return None, None


def without_write_access(store, action):
    sdata = second_run(store) if action == "save" else None
    if os.geteuid() == 0:  # permissions do not bind root
        os.setuid(65534)
    return boms.io.save(sdata) if action == "save" else journal.recover(store)


def save_together(store, key, size, barrier):
    sdata = read_zarr(store)
    ids = add_results(sdata, size, key=key)
    barrier.wait()
    boms.io.save(sdata)
    return ids.tolist()
