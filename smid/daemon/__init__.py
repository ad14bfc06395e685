"""Wiring: the decision loop, its inputs and the control socket."""
