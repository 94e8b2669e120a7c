"""glafic's input files, read from its manual's description."""
