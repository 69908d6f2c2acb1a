"""What `refine=True` adds to the published algorithm: cells from learned flows, and confidence."""
