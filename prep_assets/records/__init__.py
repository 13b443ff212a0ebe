"""What is known about a recording: which fields hold for a uid, or for a stretch of it.

Manifests, sidecars, overlays and score tables all say that, and all take the same way:

1. `read` turns each line of a file into a `Record`, with its keys spelled as the kind's `Schema` has them.
2. `names` turns the name that the line gave into a uid.
3. `join` lays the records of one uid over each other, and gives each row its fields.
"""
