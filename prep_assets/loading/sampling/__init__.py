"""Decides which rows each rank gets at each step. Start reading at `batch_sampler`.

From the top: a sampler (`batch_sampler`, `block_sampler`, and their common `base`) picks its rank's share of a step. A
plan (`batch_plans`, `block_plan`) makes an epoch's steps for all ranks. A `mixture` interleaves the sources, and
`orders` gives each source's rows on each pass over it. `gaps` then takes out what was taken down.

Beside those: `sources` has the common settings, `state` and `report` what their names say, `row_lengths` the room that
rows take in a block, and `distributed` the guards for a job of several processes.
"""
