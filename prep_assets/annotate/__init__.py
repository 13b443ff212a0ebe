"""Costly work on recordings, such as running a model, done once.

A kind lists its steps (`step`) and the files that they run on. Before a part is built, `stage` sees that the store has
each step's result for each file, and building then reads them (`results`).

- Running: `chain` finds what a file lacks, `job` divides that into `tasks`, and `work` hands those to workers. A file
  is decoded once: for the steps that listen (`sound`), and into a `spool` for those that hear pieces of it.
- Steps: `builtin` has the codec, measuring and the speaker embedder. A bundle's `annotate` (`options`, `planning`) adds
  `annotation`s, which give `labels`: those of `speech`, and users' own (`custom`).
"""
