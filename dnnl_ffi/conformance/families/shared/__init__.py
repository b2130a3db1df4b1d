"""Float64 references that also say how far a correct f32 kernel may be from them. They use NumPy alone."""
