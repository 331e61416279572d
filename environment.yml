# From the checkout: `conda env create -f environment.yml` (or micromamba), then `conda activate evalkit`.
name: evalkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - jupyterlab>=4.2
  - ipywidgets>=8.1
  - papermill>=2.6
  - pandas>=2.2
  - numpy>=2
  - scipy>=1.13
  - matplotlib-base>=3.9
  - azure-identity>=1.19
  - openpyxl>=3.1
  - pip
  # evalkit itself, and with it what conda-forge lacks or lags on, such as azure-ai-projects and openai.
  - pip:
      - -e .
