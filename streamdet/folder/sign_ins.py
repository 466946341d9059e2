"""Who may use the console. A link works once, and is then replaced by its session."""

from collections.abc import Collection

from streamdet.errors import StreamdetError
from streamdet.folder.database import Database
from streamdet.model.browsing import SignIn

LINK_S = 3600.0


class SignIns:
    def __init__(self, database: Database) -> None:
        self._database = database

    def listing(self, now: float) -> list[SignIn]:
        sql = "SELECT digest, name, roles, used, user, expires FROM sign_ins WHERE expires > ? ORDER BY name, expires"
        return [
            SignIn(digest=digest, name=name, roles=roles.split(), used=bool(used), user=user, expires=expires)
            for digest, name, roles, used, user, expires in self._database.run(sql, now)
        ]

    def add(self, digest: str, name: str, roles: Collection[str], duration_s: float, now: float) -> None:
        with self._database.transaction():
            self._database.run("DELETE FROM sign_ins WHERE expires <= ?", now)
            row = digest, name, " ".join(sorted(roles)), False, None, now + LINK_S, duration_s
            self._database.insert("sign_ins", [row])

    def use(self, link: str, session: str, user: int | None, now: float) -> None:
        self._database.run(
            "UPDATE sign_ins SET digest = ?2, used = 1, user = ?3, expires = ?4 + duration_s "
            "WHERE digest = ?1 AND NOT used AND expires > ?4",
            *(link, session, user, now),
        )
        if not self._database.value("SELECT changes()"):
            raise StreamdetError(
                "This link has been used, or is over an hour old. Ask for a new one: streamdet sign-in DIR",
                "forbidden",
            )

    def end(self, name: str, digest: str | None) -> None:
        """One of a person's sessions or, without a `digest`, all of those and of their links."""
        self._database.run(
            "DELETE FROM sign_ins WHERE name = ?1 AND (?2 IS NULL OR digest = ?2)", name, digest
        )
        if not self._database.value("SELECT changes()"):
            raise StreamdetError(
                f'"{name}" is not signed in. See `streamdet sign-in DIR --list`.', "no_match"
            )
