import textwrap

import pytest


@pytest.fixture
def sabotage(tmp_path):
    """The environment for a server that runs some code of the test's as it starts."""

    def environment(code):
        (folder := tmp_path / "sabotage").mkdir()
        (folder / "sitecustomize.py").write_text(textwrap.dedent(code))
        return {"PYTHONPATH": str(folder)}

    return environment
