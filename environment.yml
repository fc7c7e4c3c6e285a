# conda env create -f environment.yml   (from this folder), then: conda activate cifarlab
name: cifarlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.13.0
  - torchvision=0.28.0
  - timm=1.0.27
  - jupyterlab=4.6.4
  - ipykernel=7.4.0
  - ipywidgets=8.1.9
  - charset-normalizer=3.5.2
  - cloudpickle=3.1.2
  - filelock=4.2.0
  - huggingface_hub=1.32.0
  - matplotlib-base=3.11.2
  - numpy=2.5.4
  - optuna=4.8.0
  - pandas=3.0.6
  - pillow=12.3.0
  - pyarrow=25.0.0
  - pydantic=2.14.1
  - python-xxhash=3.7.0
  - pyyaml=6.0.3
  - safetensors=0.8.0
  - scikit-learn=1.9.1
  - scipy=1.18.1
  - tqdm=4.70.1
  - pip
  - pip:
      - --editable .
