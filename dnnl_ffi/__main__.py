import sys

from dnnl_ffi.cli import main

if __name__ == "__main__":
    sys.exit(main())
