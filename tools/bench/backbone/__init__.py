"""Times emojax's backbone and transformers on PyTorch, with random weights in flan-t5-small's dimensions."""
