"""The object level: libraries, memory, descriptors, attributes and primitives."""
