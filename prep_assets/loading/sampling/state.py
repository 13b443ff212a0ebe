"""A sampler's saved state: whether one fits a sampler, and the position that it holds."""

from collections.abc import Mapping
from typing import Any

from prep_assets.errors import ConfigError
from prep_assets.loading.sampling.mixture import DrawnGroup, SourceCursor
from prep_assets.loading.sampling.sources import SourceSettings

_UNSAVED_DEFAULTS = {"weights": None, "mix_by": "dataset", "weight_by": "rows", "temperature": None}


def check_state(state: Mapping[str, Any], ours: Mapping[str, Any], sampler: str, *, reweight: bool) -> dict[str, Any]:
    """Refuse a state that does not fit `ours`. Return its weighting settings if they differ, and otherwise none."""
    if missing := [key for key in (*ours, "epoch", "step") if key not in state]:
        raise ConfigError(f"This is not the state of a {sampler}: it has no {missing[0]!r}.")
    if state["contents"] != ours["contents"]:
        theirs, this = (
            f"release {each['release']} of {each['dataset']!r} ({each['contents'][:8]})" for each in (state, ours)
        )
        remedy = f"Open that one, with `release={state['release']}`, or start a new run"
        raise ConfigError(f"The state is of {theirs}, and this is {this}. {remedy}.")
    saved, present = (
        {"split": each["split"], "view": each["view"]} | _UNSAVED_DEFAULTS | each["settings"] for each in (state, ours)
    )
    changed = [key for key in present | saved if saved.get(key) != present.get(key)]
    remedy = "Use the same to resume, or start a new run"
    if fixed := [key for key in changed if key not in SourceSettings.WEIGHTING]:
        changed = fixed
    elif not changed:
        return {}
    elif not all(each["weights"] or each["temperature"] for each in (saved, present)):
        remedy += ". `reweight` needs `weights` or `temperature` in both runs: without them no source has a position"
    elif reweight:
        return {key: saved[key] for key in SourceSettings.WEIGHTING}
    else:
        remedy = "Use the same to resume, or give `reweight=True` to go on under the new weights"
    key = changed[0]
    difference = "another filter" if key == "view" else f"{key}={saved.get(key)!r}, not {present.get(key)!r}"
    raise ConfigError(f"The state was saved with {difference}. {remedy}.")


def dump_reweighting(epoch: int, step: int, cursors: Mapping[str, SourceCursor]) -> dict[str, Any]:
    """Return how far a run has gone since its weights changed, and where each source stood then."""
    sources = {
        name: {"position": position, "waiting": [[group.pass_number, *map(int, group.rows)] for group in waiting]}
        for name, (position, waiting) in cursors.items()
    }
    return {"epoch": epoch, "step": step, "sources": sources}


def load_position(state: Mapping[str, Any]) -> tuple[int, int, dict[str, SourceCursor]]:
    """Return the epoch and step since the weights last changed, if ever, and where each source stood then."""
    since = state.get("reweighted", state)
    cursors = {
        name: SourceCursor(
            source["position"], tuple(DrawnGroup(name, number, rows) for number, *rows in source["waiting"])
        )
        for name, source in since.get("sources", {}).items()
    }
    return since["epoch"], since["step"], cursors
