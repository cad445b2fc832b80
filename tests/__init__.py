import os

# ONNX Runtime, which gives the tests their expected values, would otherwise report its use.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
