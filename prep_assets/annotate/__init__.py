"""Costly work on recordings, such as running a model, done once.

A kind lists its steps (`step`) and the files that they run on. Before a part is built, `stage` sees that the store has
each step's result for each file, and has `work` make those that it lacks, from one decoding of the file (`sound`).
Building then reads them (`results`). `builtin` has the codec, measuring and the speaker embedder.
"""
