"""Reads one connector's secrets and certificates, and keeps its secrets out of whatever it says."""

import os
import re
import ssl
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from streamdet.errors import StreamdetError
from streamdet.model.connectors import Login, Secret

_SHORTEST_PIECE = 4


class Credentials:
    def __init__(self, login: Login, folder: str) -> None:
        self._login, self._folder, self._hidden = login, Path(folder), set[str]()
        self.username, self.password = self.value(login.username), self.value(login.password)

    def value(self, setting: str | Secret) -> str:
        if isinstance(setting, str):
            return setting
        if setting.env:
            value = os.environ.get(setting.env, "")
            remedy = f"The environment variable {setting.env} is not set. Set it for this command."
        else:
            try:
                value = (self._folder / setting.file).read_text(encoding="utf-8-sig")
            except (OSError, UnicodeError) as error:
                why = getattr(error, "strerror", "it is not UTF-8 text")
                raise StreamdetError(
                    f"Cannot read the secret in {self._folder / setting.file}: {why}."
                ) from None
            remedy = f"{self._folder / setting.file} is empty. Put the secret in it."
        if not (value := value.strip("\r\n")):
            raise StreamdetError(remedy)
        self._hidden.add(value)
        return value

    def hide_pieces(self, url: str) -> None:
        """A URL may hold a token anywhere after its scheme, and a library may quote any part of it."""
        pieces = re.split(r"[/:@?&=#,\s]+", url.partition("://")[2])
        self._hidden |= {
            form for piece in pieces for form in (piece, unquote(piece)) if len(form) >= _SHORTEST_PIECE
        }

    def url(self, setting: str | Secret, *schemes: str) -> tuple[SplitResult, str]:
        """With the words for it in messages."""
        try:
            url = urlsplit(text := self.value(setting).strip())
            usable = url.scheme in schemes and url.hostname and url.port != 0 and re.fullmatch("[!-~]+", text)
        except ValueError:
            usable = False
        if not usable:
            raise StreamdetError(
                f"Its address is not one such as {schemes[0]}://HOST:PORT or {schemes[1]}://HOST:PORT, "
                "in ASCII and without spaces."
            )
        if "@" in url.netloc:
            raise StreamdetError(
                'Its address holds a login. Give `username`, and `password = { env = "NAME" }`.'
            )
        if isinstance(setting, str):
            self.hide_pieces(f"://{url.path}?{url.query}")
            return url, f"{url.scheme}://{url.netloc}"
        self.hide_pieces(text)
        return url, f"the address in {setting.env or setting.file}"

    def tls(self, secure: bool) -> ssl.SSLContext | None:
        login = self._login
        ca, cert, key = (
            name and self._folder / name for name in (login.ca_file, login.cert_file, login.key_file)
        )
        if not secure:
            if ca or cert:
                raise StreamdetError(
                    "It has certificates, and its address has no TLS. Write mqtts:// or https://."
                )
            return None
        try:
            context = ssl.create_default_context(cafile=ca or None)
            if cert:
                context.load_cert_chain(cert, key or None, password="")  # Or it would ask at the terminal.
        except OSError as error:
            raise StreamdetError(
                f"Cannot load {' or '.join(str(path) for path in (ca, cert, key) if path)}: {error.strerror}. "
                "Give PEM files, and a key that has no passphrase."
            ) from None
        return context

    def redact(self, foreign: object) -> str:
        """For text that a library or the other end wrote."""
        secrets = "|".join(map(re.escape, sorted(self._hidden, key=len, reverse=True)))
        return (re.sub(secrets, "***", str(foreign)) if secrets else str(foreign))[:300]

    def unreachable(self, where: str, error: BaseException) -> StreamdetError:
        remedy = "Check that it is running, and its address, port and firewall."
        if isinstance(error, ssl.SSLCertVerificationError):
            remedy = "Give its authority's certificate as `ca_file`, and use the name on its certificate."
        elif isinstance(error, ssl.SSLError | ConnectionResetError):
            remedy = "Check whether that port uses TLS, and whether it asks for a `cert_file`."
        why = self.redact(getattr(error, "strerror", None) or error)
        return StreamdetError(f"Cannot reach {where}: {why}. {remedy}")
