"""A model as an ONNX graph. Only `export` imports this, since it needs the library onnx."""
