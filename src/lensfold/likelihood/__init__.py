"""How data and priors score a model."""
