from contextlib import contextmanager

from prep_assets.store import Store


@contextmanager
def out_of_reach(site, files_of):
    """Take some files of each shard out of the store for a while, so that an export that reads them fails."""
    store = Store(site.store)
    shards = store.contents(store.release("music")).shards
    taken = {file.path: (site.store / file.path).read() for shard in shards for file in files_of(shard)}
    assert taken
    for path in taken:
        (site.store / path).delete()
    yield
    for path, data in taken.items():
        (site.store / path).write(data)
