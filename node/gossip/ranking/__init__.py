"""Report ranking: the ranker interface, features, labelling and online learning."""
