"""The module that `workspace.yaml` names. Where there is no project yet, it defines nothing."""

import os

import dagster as dg

from prep_assets.defs.factory import build_defs
from prep_assets.project import CONFIG_VARIABLE

_config = os.environ.get(CONFIG_VARIABLE) or next(filter(os.path.exists, ("prep.yaml", "demo/prep.yaml")), None)

defs = build_defs(_config) if _config else dg.Definitions()
