"""One module or folder for each of ACL's operators. Their public names are exported by `acl_ffi` itself."""
