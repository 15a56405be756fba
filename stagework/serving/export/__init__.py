"""`stagework export`: a model as ONNX, with the code that prepares its inputs."""
