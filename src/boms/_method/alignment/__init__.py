"""Whether the nuclei of a prior lie where the molecules say that they do."""
