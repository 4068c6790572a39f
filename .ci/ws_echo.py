"""Checks the ws_echo example's limit. Takes its address. The protocol's cases are in .ci/autobahn."""

import os
import sys

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

LIMIT = 16 << 20

with connect(f"ws://{sys.argv[1]}/", max_size=None, proxy=None) as peer:
    for message in ["é" * (LIMIT // 2), os.urandom(LIMIT)]:
        peer.send(message)
        assert peer.recv() == message
    try:
        peer.send(bytes(LIMIT + 1))
        sys.exit(f"{len(peer.recv())} bytes came back")
    except ConnectionClosed as closed:
        assert closed.rcvd.code == 1009, closed
