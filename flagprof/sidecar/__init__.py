"""The processes beside a trainer that decode, count and compress its files."""
