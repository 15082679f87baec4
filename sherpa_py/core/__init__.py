"""What every kind of target goes through: a loop, the gate, an intent and a report. It imports no kind."""
