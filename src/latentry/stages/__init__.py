"""One thin function per stage or command: the only place that wires things together."""
