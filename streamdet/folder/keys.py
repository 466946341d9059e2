"""The public keys of a detector's clients, with their roles, and its own secret one."""

from collections.abc import Callable, Collection

from streamdet.errors import StreamdetError
from streamdet.folder.database import Database
from streamdet.model.replies import ListedKey


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def listing(self) -> list[ListedKey]:
        rows = self._database.run("SELECT name, public, roles FROM keys ORDER BY name")
        return [{"name": name, "public": public, "roles": roles.split()} for name, public, roles in rows]

    def add(self, name: str, public: str, roles: Collection[str]) -> None:
        if self._database.run("SELECT 1 FROM keys WHERE name = ? OR public = ?", name, public):
            raise StreamdetError(f'There is a key "{name}" already. Revoke it, or choose another name.')
        self._database.append("keys", name, public, " ".join(sorted(roles)))

    def revoke(self, name: str) -> None:
        self._database.run("DELETE FROM keys WHERE name = ?", name)
        if not self._database.value("SELECT changes()"):
            raise StreamdetError(f'There is no key "{name}". See `streamdet keys list`.', "no_match")

    def take_over(self, other: Keys) -> None:
        """Copy another store's keys, and its secret key too, since every key file depends on that."""
        if listed := other.listing():
            self._database.set_fact("secret_key", other._database.fact("secret_key", ""))
            for key in listed:
                self.add(**key)

    def secret(self, make: Callable[[], str]) -> str:
        if not (secret := self._database.fact("secret_key", "")):
            self._database.set_fact("secret_key", secret := make())
        return str(secret)
