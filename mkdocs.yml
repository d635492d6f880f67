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
  - Tutorials:
      - A theory paper's figure: tutorial-figure.md
      - An applied analysis: tutorial-analysis.md
      - A deployed network: tutorial-deploy.md
      - A convolutional network: tutorial-cnn.md
      - Do intervals cover?: tutorial-coverage.md
      - A prior by gradient: tutorial-prior.md
  - How-to guides:
      - coming-from.md
      - audit.md
      - score.md
      - unlabelled.md
      - risk.md
      - logistic.md
      - exact.md
      - inference.md
      - models.md
      - gallery.md
      - networks.md
      - training.md
      - images.md
      - laplace.md
      - gp.md
      - calibration.md
      - robustness.md
      - sweeps.md
      - stores.md
      - clusters.md
      - hardware.md
      - saving.md
      - extending.md
      - development.md
  - Explanation:
      - fits.md
      - choosing.md
      - methods.md
      - precision.md
      - reproductions.md
      - benchmarks.md
  - Reference:
      - glossary.md
      - predictives.md
      - scores.md
      - command.md
      - reports.md
      - tables.md
      - predictions.md
      - CHANGELOG.md
