import json
from pathlib import Path

import pytest

from streamdet.testing import CHECKS, parametrize_with_checks, run_check

WRONG = Path(__file__).with_name("wrong.py")


@parametrize_with_checks("lda")
def test_lda(check):
    check()


@parametrize_with_checks("qda")
def test_qda(check):
    check()


@parametrize_with_checks("novelty")
def test_novelty(check):
    check()


@pytest.mark.parametrize("check", CHECKS)
def test_each_check_catches_its_own_fault(check, monkeypatch):
    monkeypatch.setenv("STREAMDET_PLUGINS", str(WRONG))
    outcome = run_check(check, check)
    assert outcome.result == "failed"
    assert "Error at" not in outcome.reason  # The check saw the fault, and did not merely crash.
    assert run_check("right", check).result != "failed"


def test_the_command_names_the_failed_check_and_runs_the_rest(cli):
    done = cli("plugins", "check", "saving_round_trips", "--plugin", WRONG, "--json")
    results = {outcome["check"]: outcome["result"] for outcome in json.loads(done.stdout)["checks"]}
    assert (results["saving_round_trips"], results["pfa_holds"]) == ("failed", "passed")
    assert done.returncode == 1
    assert "fails 1 of" in done.stderr
