"""RICH's tensor modules. `nodes` and `frames` serve both guides, `matching/` that one, and the rest `learned`."""
