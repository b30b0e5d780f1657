"""E-SCBA (Li and Sun, 2018) and its baselines, which select keywords first and decode the reply around them.

Section and equation numbers in this package are those of the E-SCBA paper, which calls the context a "post".

    predictors.py    Section 2.2, Eq. 1-2: the keyword predictors
    e_scba.py        Section 2.3, Eq. 3-9: the decoder. Section 2.4, Eq. 10-11: the direction selector
    synchronous.py   Section 3.3: the baselines S2S-STW and S2S-SEW
    asynchronous.py  Section 3.3: the baseline S2S-AW
    network.py       The base class of the networks above
    segments.py      The decoder of one segment of a reply, and its results
    gru_layers.py    GRU encoders, GRU decoders with the attention of Eq. 5-7, and vocabulary heads
    family.py        The `Family` through which training and generation call a network

The attributes that `setup` assigns modules to, the `name=` strings and the input names of layers are parameter paths
in checkpoints. Renaming one breaks existing runs.
"""
