"""Label each collective of a traced step with its group, operation, bytes and peer."""
