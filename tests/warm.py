"""Runs scripts in forks of an interpreter that has already imported h5fast, which saves most of a short script's time.

A fork runs the script as `__main__` and then ends as any interpreter does, with its exit handlers and its status.
"""

import atexit
import functools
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
    while True:
        request, streams, _, _ = socket.recv_fds(channel, 2**20, 2)
        if not request:
            os._exit(0)
        if not (pid := os.fork()):
            break
        for stream in streams:
            os.close(stream)
        channel.send(b"%d" % pid)
        channel.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    channel.close()
    for target, stream in enumerate(streams, 1):
        os.dup2(stream, target)
        os.close(stream)
    code, sys.argv[1:], folder, environment = pickle.loads(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    return code


@functools.cache
def _server(*command):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        server = subprocess.Popen(
            [*command, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
    atexit.register(lambda: (ours.close(), server.wait()))
    return ours


def run(server, code, args, timeout=None):
    """Like `subprocess.run` with captured text. `server` is the command of an interpreter that calls `serve`."""
    channel = _server(*server)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        request = pickle.dumps((code, args, os.getcwd(), dict(os.environ)))
        socket.send_fds(channel, [request], [out.fileno(), err.fileno()])
        pid = int(channel.recv(32))
        try:
            if not select.select([channel], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(code, timeout)
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        finally:
            status = int(channel.recv(32))
        out.seek(0), err.seek(0)
        return subprocess.CompletedProcess(code, status, out.read(), err.read())
