"""streamdet.toml, the one file in a detector's folder that is for people to edit."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from streamdet.errors import StreamdetError
from streamdet.model.settings import Settings

_HEADER = (
    "# This detector's settings. streamdet's docs/settings.md describes each, and those left out here.\n\n"
)


def read(path: Path) -> Settings:
    try:
        return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), Settings)
    except UnicodeDecodeError:
        raise StreamdetError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise StreamdetError(f"{path}: {str(error).replace('$.', '')}.") from None


def text(settings: Settings) -> str:
    import tomli_w

    def plain(value: Any) -> Any:
        if isinstance(value, msgspec.Struct):
            value = msgspec.structs.asdict(value)
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items() if item not in (None, (), {})}
        return [plain(item) for item in value] if isinstance(value, tuple) else value

    return _HEADER + tomli_w.dumps(plain(settings))
