"""The process that holds AI2-THOR's `Controller`.

When Unity dies, the controller spins or blocks, and nothing can interrupt it. So it lives here,
in a process group with Unity, and the whole group is killed when anything goes wrong.
"""

import os
import shlex
import shutil
import signal
import sys
import textwrap
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

_LONGEST_MESSAGE = 1000
STARTED, READY = "started\n", "ready\n"


def _tell(news: str) -> None:
    os.write(int(sys.argv[2]), news.encode())


def _end() -> None:
    shutil.rmtree(sys.argv[4], ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _watch(holder: list[Any], parent: int) -> None:
    """Report Unity's death, and end the group if our parent is gone."""
    while os.getppid() == parent:
        unity = getattr(getattr(holder[0], "server", None), "unity_proc", None) if holder else None
        if unity is not None and unity.poll() is not None:
            _tell(f"Unity exited with code {unity.returncode}\n")
            break
        time.sleep(0.05)
    _end()


def _controller_class(cloud_rendering: bool) -> Any:
    from ai2thor.controller import Controller
    from ai2thor.platform import CloudRendering

    class Watched(Controller):
        def __init__(self, local_executable_path: str | None, **options: Any) -> None:
            # ai2thor splits its command at spaces.
            path = local_executable_path and shlex.quote(os.path.abspath(local_executable_path))
            platform = CloudRendering if cloud_rendering else None
            super().__init__(local_executable_path=path, platform=platform, **options)

        def start(self, **options: Any) -> None:
            if cloud_rendering:
                self._build.platform = CloudRendering  # it takes any local build for an X11 one
            # It finds the GPU of CUDA_VISIBLE_DEVICES through these two, and fails without them.
            if not (cloud_rendering and all(map(shutil.which, ("vulkaninfo", "nvidia-smi")))):
                self.gpu_device = None
            _tell(STARTED)
            super().start(**options)
            _tell(READY)

    return Watched


def _explained(error: Exception) -> str:
    """ai2thor's own words, which often hold the remedy."""
    text = textwrap.shorten(f"{type(error).__name__}: {error}", _LONGEST_MESSAGE)
    if "Invalid commit_id" in text:
        text += (
            ". It also says that when it cannot reach the network to download Unity. Copy "
            "~/.ai2thor/releases from a machine that can, or give local_executable_path"
        )
    return text


def _reply(event: Any, wants_frame: bool) -> dict[str, Any]:
    agent = event.metadata["agent"]
    return {
        "success": bool(event),
        "message": event.metadata.get("errorMessage"),
        "value": event.metadata.get("actionReturn"),
        "pose": (agent["position"]["x"], agent["position"]["z"], agent["rotation"]["y"]),
        "frame": event.frame.copy() if wants_frame else None,
    }


def main() -> None:
    channel, holder = Connection(int(sys.argv[1])), list[Any]()
    threading.Thread(target=_watch, args=(holder, int(sys.argv[3])), daemon=True).start()
    try:
        options = channel.recv()
        kind = _controller_class(options.pop("cloud_rendering"))
        holder.append(kind.__new__(kind))  # so that it can be watched while it starts
        holder[0].__init__(**options)
        channel.send(_reply(holder[0].last_event, False))
        while True:
            action, wants_frame = channel.recv()
            channel.send(_reply(holder[0].step(**action), wants_frame))
    except EOFError:
        pass
    except Exception as error:
        channel.send({"failure": _explained(error)})
    finally:
        _end()


if __name__ == "__main__":
    main()
