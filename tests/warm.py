"""Runs scripts in forks of an interpreter that has already imported h5fast, which saves most of a short script's time.

A fork runs the script as `__main__` and then ends as any interpreter does, with its exit handlers and its status.
"""

import atexit
import contextlib
import functools
import gc
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile


def serve(channel):
    """Fork for each request. Returns only in a fork, with the code that it is to run."""
    channel = socket.socket(fileno=channel)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # or each fork would copy all that it has imported, to collect garbage as it ends
    while True:
        request, fds, _, _ = socket.recv_fds(channel, 2**20, 4)
        if not request:
            os._exit(0)
        if not os.fork():
            break
        for fd in fds:
            os.close(fd)
    channel.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    report, *streams = fds
    if pid := os.fork():  # this process stays to tell how that one ends
        for stream in streams:
            os.close(stream)
        os.write(report, b"%d" % pid)
        os.write(report, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    for target, stream in enumerate(streams):
        os.dup2(stream, target)
    for fd in fds:
        os.close(fd)
    code, sys.argv[1:], folder, environment = pickle.loads(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    return code


@functools.cache
def _server(command, preloaded):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        server = subprocess.Popen(
            [*command, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env={**os.environ, "LD_PRELOAD": preloaded},
        )
    atexit.register(lambda: (ours.close(), server.wait()))
    return ours


def can_give(env):
    """Whether a fork can have that environment. Libraries read most of it as they load."""
    return {name for name, _ in env.items() ^ os.environ.items()} <= {"LD_PRELOAD", "PYTEST_CURRENT_TEST"}


class Fork:
    """As much of `subprocess.Popen` as the tests use. `server` is the command of an interpreter that calls `serve`."""

    def __init__(self, server, code, args, streams, env=os.environ, cwd=None):
        self._report, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        request = pickle.dumps((code, args, cwd or os.getcwd(), dict(env)))
        with theirs:
            socket.send_fds(_server(tuple(server), env.get("LD_PRELOAD", "")), [request], [theirs.fileno(), *streams])
        self.args, self.pid, self.returncode = code, int(self._report.recv(32)), None

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._report], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._report:
                self.returncode = int(self._report.recv(32))
        return self.returncode

    def send_signal(self, number):
        try:
            self.wait(0)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class PipedFork(Fork):
    """With pipes of text for its standard input and output."""

    def __init__(self, server, code, args):
        (their_in, our_out), (our_in, their_out) = os.pipe(), os.pipe()
        self.stdin, self.stdout = open(our_out, "w"), open(our_in)  # noqa: SIM115
        super().__init__(server, code, args, [their_in, their_out, 2])
        os.close(their_in), os.close(their_out)

    def communicate(self, text):
        with self.stdin:
            self.stdin.write(text)
        self.stdout.read(), self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stdin.close(), self.stdout.close(), self.wait()


def run(server, code, args, timeout=None, input="", **options):
    """Like `subprocess.run` with captured text."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        given.write(input.encode()), given.seek(0)
        fork = Fork(server, code, args, [given.fileno(), out.fileno(), err.fileno()], **options)
        try:
            fork.wait(timeout)
        finally:
            fork.kill(), fork.wait()
        out.seek(0), err.seek(0)
        return subprocess.CompletedProcess(code, fork.returncode, out.read(), err.read())
