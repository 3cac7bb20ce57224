"""The tracking process: messages in on standard input, replies out on standard output."""

import json
import os
import queue
import re
import sys
import threading
import time
from collections import deque
from typing import Any, TextIO

_SECONDS_BETWEEN_ATTEMPTS = 30
_SECONDS_TO_CLOSE = {"interrupted": 5, "orphaned": 60}
_CURES = {
    "401": "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN",
    "403": "Check your permissions, and its --allowed-hosts",
    "404": "Check MLFLOW_TRACKING_URI",
}


class _Relay:
    def __init__(self, replies: TextIO) -> None:
        self.replies = replies
        self.inbox: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self.mirror: Any = None
        self.abandoned = False
        self.backlog: deque[dict[str, Any]] = deque()
        self.finished: set[str] = set()
        self.failed_at: float | None = None
        self.has_timed_out = False
        self.refusal: str | None = None

    def read(self, messages: TextIO) -> None:
        """Whatever is still unlogged after an interrupt or a kill is left to the next run."""
        message: dict[str, Any] = {}
        for line in messages:
            if line.endswith("\n"):
                message = json.loads(line)
                self.abandoned = message.get("status") == "KILLED"
                if message["kind"] == "finished":
                    self.finished.add(message["identity"])
                self.inbox.put(message)
        if is_orphan := message.get("kind") != "close":
            self.abandoned = True
            self.inbox.put({"kind": "close", "status": "KILLED"})
        if self.abandoned:
            if self.mirror is not None:
                time.sleep(_SECONDS_TO_CLOSE["orphaned" if is_orphan else "interrupted"])
            os._exit(0)

    def serve(self) -> None:
        from rlverdict.tracking.mirror import Mirror  # slow, so done while the parent checks

        self.mirror_type = Mirror
        while True:
            message = self.inbox.get()
            is_last = message["kind"] == "close"
            if self.abandoned and not is_last:
                continue
            if self.abandoned and self.mirror is not None:
                self.backlog.clear()
            # A live curve is worth logging only at once, and only while its run goes on.
            is_stale = self.failed_at is not None or message.get("identity") in self.finished
            if not (is_stale and message["kind"] == "training"):
                self.backlog.append(message)
            if (
                self.failed_at is None
                or time.monotonic() - self.failed_at > _SECONDS_BETWEEN_ATTEMPTS
                or (is_last and not self.has_timed_out)
            ):
                self.work_off_backlog()
            if is_last:
                return

    def work_off_backlog(self) -> None:
        while self.backlog:
            content = dict(self.backlog[0])
            kind = content.pop("kind")
            try:
                self.log(kind, content)
            except Exception as error:
                if kind in ("open", "close") or not _is_final(error):
                    self.failed_at = time.monotonic()
                    self.has_timed_out = _is_timeout(error)
                    self.reply(error=_in_a_few_words(error))
                    return
                self.refusal = _in_a_few_words(error)
            self.backlog.popleft()
            self.reply(
                page=self.mirror.page, **({"error": self.refusal} if kind == "close" else {})
            )
        self.failed_at = None

    def log(self, kind: str, content: dict[str, Any]) -> None:
        if kind == "open":
            self.mirror = self.mirror or self.mirror_type(content["output_dir"], content["name"])
            self.mirror.open(content["pipeline"], content["params"])
        elif kind == "close" and self.refusal:
            self.mirror.close(content["status"])  # with no stamp, the next command tries again
        else:
            getattr(self.mirror, kind)(**content)

    def reply(self, **content: Any) -> None:
        try:
            print(json.dumps(content), file=self.replies, flush=True)
        except OSError:
            self.abandoned = True


def _is_final(error: Exception) -> bool:
    """Whether trying again is no use, so that the message must not hold up those behind it."""
    code = getattr(error, "error_code", None)
    return code == "INVALID_PARAMETER_VALUE" or isinstance(error, FileNotFoundError | ValueError)


def _is_timeout(error: Exception) -> bool:
    return "timeout" in str(error).lower()


def _in_a_few_words(error: Exception) -> str:
    text = str(error)
    if type(error).__name__ == "ArtifactsRefused":
        return f"files were not stored: {_in_a_few_words(error.args[0])}"
    status = {"UNAUTHENTICATED": "401", "PERMISSION_DENIED": "403"}.get(
        getattr(error, "error_code", "")
    )
    found = re.search(r"error code (\d{3})|too many (\d{3}) error|^(\d{3}) \w+ Error", text)
    if status := status or (found and found[found.lastindex or 0]):
        return ". ".join(filter(None, [f"the server answered {status}", _CURES.get(status)]))
    if "API request to" in text:  # the rest repeats the address, which may hold a password
        return "the server timed out" if _is_timeout(error) else "the server did not answer"
    return f"{type(error).__name__}: {text.partition(chr(10))[0][:200]}"


def main() -> None:
    relay = _Relay(sys.stdout)
    sys.stdout = sys.stderr  # MLflow prints
    # On Windows, loading a compiled library can hang while a thread waits on standard input.
    messages = os.fdopen(os.dup(0), encoding="ascii")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=relay.read, args=[messages], daemon=True).start()
    relay.serve()
    os._exit(0)  # the reader may still be waiting, which could block a normal exit


if __name__ == "__main__":
    main()
