"""The public classes, one in each module, and the code that they share."""
