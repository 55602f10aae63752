"""Clients of luckyd: a Sender of frames, a Watcher of events, and Control."""

from ._control import Control, Refused
from ._link import Curve, Event
from ._sender import Burst, NotStored, Sender
from ._watcher import Watcher

__all__ = ["Burst", "Control", "Curve", "Event", "NotStored", "Refused", "Sender", "Watcher"]
