"""captk.h through ctypes, for the tests and the benchmark."""

import ctypes
from ctypes import POINTER, c_char_p, c_float, c_int32, c_size_t, c_void_p

OK, BAD_ARGUMENT, BAD_BUNDLE, NEWER_BUNDLE, UNAVAILABLE = range(5)


def struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


OpenOptions = struct(size=c_size_t, backend=c_char_p, precision=c_char_p, threads=c_int32, device=c_int32)
SearchOptions = struct(size=c_size_t, beam=c_int32, min_length=c_int32, max_length=c_int32, banned=POINTER(c_char_p))
Image = struct(pixels=c_void_p, width=c_size_t, height=c_size_t, stride=c_size_t)
Result = struct(text=c_char_p, score=c_float, confidence=c_float)
Info = struct(size=c_size_t, backend=c_char_p, precision=c_char_p, runtime=c_char_p, passed_over=c_char_p)


class Failure(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Captioner:
    def __init__(self, library, bundle, backend="auto", precision="auto"):
        self.c, self.handle = ctypes.CDLL(str(library)), c_void_p()
        self.c.captk_last_error.restype, self.c.captk_describe.restype = c_char_p, POINTER(Info)
        options = OpenOptions(ctypes.sizeof(OpenOptions), backend.encode(), precision.encode())
        self._check(self.c.captk_open(bytes(bundle), ctypes.byref(options), ctypes.byref(self.handle)))
        self.info = self.c.captk_describe(self.handle).contents

    def caption(self, arrays, beam=3, min_length=1, max_length=0, banned=()):
        """The text and score for each (height, width, 3) array."""
        images = (Image * len(arrays))(*(Image(a.ctypes.data, a.shape[1], a.shape[0], a.strides[0]) for a in arrays))
        words = (c_char_p * (len(banned) + 1))(*(word.encode() for word in banned))
        options = SearchOptions(ctypes.sizeof(SearchOptions), beam, min_length, max_length, words)
        results = (Result * len(arrays))()
        self._check(self.c.captk_caption(self.handle, images, c_size_t(len(arrays)), ctypes.byref(options), results))
        self.confidences = [result.confidence for result in results]
        return [(result.text.decode(), result.score) for result in results]

    def _check(self, status):
        if status != OK:
            raise Failure(status, self.c.captk_last_error().decode())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.c.captk_close(self.handle)
