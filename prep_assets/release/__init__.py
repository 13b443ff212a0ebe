"""Turns built parts into releases. Start reading at `pass_gates` in `gates`, and `draft_index` in `index`."""
