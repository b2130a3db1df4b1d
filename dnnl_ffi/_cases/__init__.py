"""Problems described in plain data, which conformance and replay share, and their benchdnn syntax."""
