"""What a run maximises: each a module with a ``Settings`` class, chosen by ``objective.name``."""
