site_name: agriuq
site_dir: out/site
use_directory_urls: false  # So that the built site opens from a folder, without a server.
theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from the internet.
extra_css:
  - site.css
hooks:
  - tools/site_hooks.py
watch:
  - agriuq
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Quick start: index.md
  - Tutorials:
      - From an orthomosaic: tutorials/orthomosaic.md
      - From labelled photos: tutorials/labelled-photos.md
      - tutorials/python.md
      - tutorials/own-network.md
      - Your own modules: tutorials/own-modules.md
  - Topics:
      - topics/install.md
      - topics/flying.md
      - topics/labelling.md
      - topics/data.md
      - Public datasets: repository/data/README.md
      - topics/splits.md
      - topics/training.md
      - topics/maps.md
      - topics/field.md
      - topics/counting.md
      - topics/season.md
      - topics/guarantees.md
      - Calibration, OOD and robustness: topics/calibration.md
      - topics/speed.md
      - topics/methods.md
      - topics/models.md
      - topics/compare.md
      - Experiments and the paper: topics/experiments.md
      - topics/troubleshooting.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/python.md
      - reference/files.md
      - runs.md
      - reference/glossary.md
      - results.md
      - reference/measurements.md
  - Project:
      - repository/CHANGELOG.md
      - repository/CONTRIBUTING.md
      - architecture.md
