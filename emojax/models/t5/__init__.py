"""ME-VRPG on a pretrained T5 v1.1 encoder-decoder. docs/backbone.md lists the departures from the paper."""
