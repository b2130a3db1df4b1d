"""ACL's pooling."""
