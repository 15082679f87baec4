"""What has happened to each target, and why.

Our own actions are stored by the actuator, one value each, with an account from `accounts.py`. What Sherpa
only sees, which is others' scalings and the long holds that `holds.py` follows, is kept by `noted.py`.
`log.py` joins the two in the one shape that `listing.py` gives them, and drops what `retention.py` picks.
"""
