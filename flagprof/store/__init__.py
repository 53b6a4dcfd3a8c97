"""The stored formats, each with its frozen types, its version and its upgrade to the model."""
