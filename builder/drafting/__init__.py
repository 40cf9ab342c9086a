"""Writing a first recipe, from a model or from a trtexec command line."""
