"""What stands in for the environments of an agent that never steps one."""

from dataclasses import dataclass

from canter.spaces import Array


@dataclass(frozen=True)
class Idle:
    count = 1
    on_host = False

    def init(self, key: Array) -> tuple[()]:
        return ()
