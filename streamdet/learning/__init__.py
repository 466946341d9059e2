"""From labelled rows to the next version: when to fit, the repairs, fleets and the gate."""
