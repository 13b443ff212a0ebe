"""Removes recordings from every release, now and later. Start reading at `take_down` in `apply`.

`subjects` works out what was asked for, with `naming`, `where` and `scope`. `search` finds what holds it, `copies` adds
what was dropped in its favour, and `plan` records the result. `excise` cuts it out of a release, `republish` publishes
that, and `purge` deletes what still holds it.

Builds need none of this to keep it out: they ask `engine.takedowns` for a bundle's `Exclusions`.
"""
