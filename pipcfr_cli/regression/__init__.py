"""The regressions that the default method and the nuisance models are made of. Tensors have rows last."""
