"""Each setting takes effect when docs/settings.md says that it does."""

from tests.faults.hosts import running
from tests.support import edit_settings


def test_a_fit_or_a_rollback_leaves_what_is_read_at_the_start(detector):
    with running(detector) as client:
        edit_settings(detector, timezone="Europe/Oslo", storage={"versions": 2}, alarms={"clear": 3})
        assert client.recalibrate()["adopted"] and client.status()["alarms"]["clear"] == 3
        client.rollback()
        assert client.recalibrate(force=True)["adopted"]
        assert (client.status()["timezone"], client.status()["versions"]) == ("UTC", [1, 2, 3, 4])
    with running(detector) as client:
        assert client.status()["timezone"] == "Europe/Oslo"
