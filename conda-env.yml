# From the checkout:
#   conda env create --file conda-env.yml && conda run --name dnnl-ffi pip install --no-deps .
# Without --no-deps, pip would put oneDNN's wheel over conda's files.
name: dnnl-ffi
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.10
  - cffi
  - jinja2
  - numpy
  - onednn=3.*=omp*
  - pip
  - tqdm
