"""The sources of emotion labels: the data, classifiers and keywords."""
