"""regroom moves a GPU kernel's registers into shared memory."""
