"""The baselines of the ME-VRPG paper that need mechanisms of their own, beyond the switches of `Network`."""
