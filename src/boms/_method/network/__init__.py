"""The network that predicts flows from molecules and stains."""
