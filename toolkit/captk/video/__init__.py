"""Films, cameras and streams: decoding them, finding their shots, and watching them live."""
