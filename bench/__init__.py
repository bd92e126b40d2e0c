"""`make bench`: each figure beside its roofline limit or a baseline, measured in the same run."""
