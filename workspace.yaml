# The definitions follow $PREP_ASSETS_CONFIG, or else ./prep.yaml, or else ./demo/prep.yaml.
load_from:
  - python_module:
      module_name: prep_assets.defs.location
      location_name: prep_assets
