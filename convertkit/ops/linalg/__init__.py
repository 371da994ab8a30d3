"""Matrix products, factorisations and transforms."""
