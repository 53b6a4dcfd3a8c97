"""A package, so that it is found before an installed megatron-core."""
