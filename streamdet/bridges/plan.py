"""All that the bridges know of their detector. It is fixed when the server starts."""

import hashlib
from importlib.util import find_spec

import msgspec

from streamdet.errors import StreamdetError
from streamdet.folder.store import Store
from streamdet.model.settings import Settings


class Plan(msgspec.Struct, frozen=True):
    folder: str
    settings: Settings
    features: tuple[str, ...]
    period_s: float | None  # Between the samples that were calibrated on.
    identity: int

    @classmethod
    def of(cls, store: Store) -> Plan:
        assert store.folder
        period_s = store.version.deployments[None].period_s
        return cls(
            str(store.folder.path), store.settings, store.version.features, period_s, store.identity.number
        )

    def client_id(self, *of: object) -> str:
        """The same after a restart, and another for a copy of the folder. Every broker takes 23 letters."""
        return f"streamdet{hashlib.sha256(repr((self.identity, self.folder, of)).encode()).hexdigest()[:14]}"


def need(module: str, extra: str) -> None:
    if not find_spec(module):
        raise StreamdetError(
            f"That needs the extra streamdet[{extra}], which is not installed. "
            f'In a clone of streamdet, run: pip install ".[{extra}]"'
        )
