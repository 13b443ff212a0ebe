from pathlib import Path

STARTUP = Path(__file__).parent
"""The folder to put on PYTHONPATH, so that a process runs `sitecustomize.py`."""
