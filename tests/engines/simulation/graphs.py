"""The ONNX graphs that the stand-ins execute, loaded once for all tests."""

from captk_calibration.graph import load_graph
from captk_calibration.simulation import rounding_session
from captk_engines.storage import sha256_of

_SESSIONS = {}


def session_of(path):
    digest = sha256_of(path)
    if digest not in _SESSIONS:
        _SESSIONS[digest] = rounding_session(load_graph(path))
    return _SESSIONS[digest]
