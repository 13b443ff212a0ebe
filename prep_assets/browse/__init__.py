"""A web page for any release of a store: its rows, fields, drops and recordings, and what changed. It only reads.

`catalog` loads a release into DuckDB, each view has a module that queries it, and `server` answers the scripts in
`static`, which draw the page.
"""
