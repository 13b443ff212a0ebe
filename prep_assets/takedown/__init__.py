"""Removes uids from every release, now and later. Start reading at `take_down` in `apply`.

`naming` turns what was typed into uids, `search` finds what holds them, and `copies` their copies. `plan` records the
result. `excise` cuts the uids out of a release, `republish` publishes that, and `purge` deletes what still holds them.

Builds need none of this to keep a uid out: they ask `engine.takedowns` for a bundle's `Exclusions`.
"""
