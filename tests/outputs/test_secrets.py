import pytest

from smid.support.secrets import read_secret


@pytest.mark.parametrize("saved", [b"s3cret", b"s3cret\n", b"\xef\xbb\xbfs3cret\r\n"])
def test_a_secret_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "key").write_bytes(saved)
    assert read_secret(tmp_path / "key") == "s3cret"
