"""Test any oneDNN or ACL binary against independent float64 references."""
