# conda env create -f environment.yml   (from this folder), then: conda activate cifarlab
name: cifarlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - charset-normalizer>=3.3
  - cloudpickle>=3
  - filelock>=3.15
  - huggingface_hub>=0.30
  - ipykernel>=6.17,!=7.0.*,!=7.1.*,!=7.2.*,!=7.3.*
  - ipywidgets>=7.7
  - joblib>=1.4
  - jupyterlab>=4
  - matplotlib-base>=3.8
  - numpy>=1.26
  - optuna>=4.2
  - pandas>=2.2
  - pillow>=11
  - psutil>=5.9
  - pyarrow>=15
  - pydantic>=2.9
  - python-xxhash>=3.4
  - pytorch>=2.10
  - pyyaml>=6
  - safetensors>=0.4.5
  - scikit-learn>=1.4
  - scipy>=1.13
  - timm>=1.0.21
  - torchvision>=0.25
  - tqdm>=4.66
  - pip
  - pip:
      - --editable .
