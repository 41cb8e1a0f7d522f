"""The agent families. Each is a module here with a ``Settings`` class, chosen by ``agent.head``."""
