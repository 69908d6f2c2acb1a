"""Training the network: the simulator, samples and the loop. The only code that imports torch."""
