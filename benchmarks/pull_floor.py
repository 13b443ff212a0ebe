"""The floor of `pull`: fetch objects and fsync them, checking nothing. usage: pull_floor.py BUCKET FOLDER KEY..."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
from botocore.config import Config

THREADS = 16


def main(bucket: str, folder: str, *keys: str) -> None:
    client = boto3.client("s3", config=Config(max_pool_connections=THREADS))
    Path(folder).mkdir()

    def fetch(key: str) -> None:
        with Path(folder, Path(key).name).open("wb") as file:
            shutil.copyfileobj(client.get_object(Bucket=bucket, Key=key)["Body"], file, 1 << 20)
            file.flush()
            os.fsync(file.fileno())

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(fetch, keys))


if __name__ == "__main__":
    main(*sys.argv[1:])
