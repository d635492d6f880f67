site_name: reliability_jax
site_description: How far a model's predictions can be trusted, on familiar data and under shift.
site_dir: build/site
strict: true
use_directory_urls: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
hooks: [docs/_site.py]
exclude_docs: |
  *.py
  __pycache__/
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            extensions: [docs/_site.py:PlainDocstrings]
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - choosing.md
  - Tutorials:
      - Coverage of VI, Laplace and NUTS: tutorial-coverage.md
      - A trained Flax CNN: tutorial-cnn.md
      - A prior by gradient: tutorial-prior.md
  - Commands:
      - audit: audit.md
      - score: score.md
      - reports.md
      - unlabelled.md
      - predictions.md
      - sweep: command.md
      - precision.md
      - tables.md
  - Library:
      - fits.md
      - risk.md
      - methods.md
      - logistic.md
      - inference.md
      - models.md
      - gallery.md
      - networks.md
      - training.md
      - images.md
      - laplace.md
      - gp.md
      - scores.md
      - calibration.md
      - robustness.md
      - sweeps.md
      - stores.md
      - clusters.md
      - saving.md
      - extending.md
      - hardware.md
  - Evidence:
      - reproductions.md
      - benchmarks.md
  - development.md
