"""Single-threaded ONNX Runtime sessions."""

import os

from streamface.errors import UsageError

# Telemetry must be disabled before the import: the API call misses the start-up event.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

type Session = onnxruntime.InferenceSession

PROVIDER_VARIABLE = "STREAMFACE_ONNX_PROVIDER"
_CPU_PROVIDER = "CPUExecutionProvider"


def open_session(model: bytes) -> Session:
    """Load an ONNX `model` without a thread pool, because the worker processes run in parallel."""
    provider = os.environ.get(PROVIDER_VARIABLE, _CPU_PROVIDER)
    available_providers = onnxruntime.get_available_providers()
    if provider not in available_providers:
        raise UsageError(
            f"{PROVIDER_VARIABLE}={provider} is not in this ONNX Runtime build: "
            f"choose from {', '.join(available_providers)}"
        )
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Dequantise the weights once, at load: inference is then twice as fast.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        model, options, list(dict.fromkeys([provider, _CPU_PROVIDER]))
    )
