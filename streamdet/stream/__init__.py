"""One sample's way: resends, its score, the history, the alarm rule and sensor health."""
