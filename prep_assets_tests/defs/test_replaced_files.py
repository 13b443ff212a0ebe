"""The sensor notices a file that was replaced with equal size and mtime."""

from prep_assets_tests.support.maintenance import swap
from prep_assets_tests.support.site import npz, track


def test_the_sensor_follows_a_file_that_goes_bad_and_is_then_mended(site, instance):
    site.tokens(parts=0).land(0, {"a": track("a")})
    file, mended = site.folder / "bundles/songs/coarse/part_0.npz", track("b")[1]
    instance.settle()
    swap(file, bytes(file.stat().st_size))
    instance.settle()
    assert "part 0 failed, and waits for its input to change" in instance.message
    swap(file, npz({"a": mended}))
    instance.settle()
    assert site.open()[0]["tokens"][:, 1:].tolist() == mended.tolist()
