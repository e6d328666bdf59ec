import windows


def test_a_release_verifies_without_the_names_that_windows_lacks(released, tmp_path):
    (archive,) = (released.folder / "release").glob("*.zip")
    ((status, report),) = windows.eve_store(tmp_path, ["verify", archive])
    assert (status, report["verdict"]) == (0, "verified")
    assert "release members" in {check["name"] for check in report["checks"]}
