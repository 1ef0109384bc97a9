import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from projects import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]


@pytest.fixture
def install(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")
    import install

    return install


def test_it_takes_the_pythons_that_the_package_does(install):
    for version in [(3, minor, patch) for minor in range(8, 17) for patch in range(3)]:
        allowed = ".".join(map(str, version)) in SpecifierSet(PROJECT["requires-python"])
        assert bool(install.unsupported(version, "Linux", "x86_64", "2.36")) is not allowed


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        (("Darwin", "arm64", "14.0"), ""),
        (("Linux", "aarch64", "2.28"), ""),
        (("Darwin", "x86_64", "15.1"), "Intel Macs"),
        (("Darwin", "arm64", "13.6"), "macOS 14"),
        (("Linux", "x86_64", "2.17"), "glibc"),
        (("Linux", "x86_64", ""), "glibc"),
        (("Windows", "AMD64", ""), "WSL"),
    ],
)
def test_a_machine_without_wheels_gets_one_line(install, machine, words):
    reason = install.unsupported((3, 12, 0), *machine)
    assert words in reason
    assert (bool(reason), "\n" in reason) == (bool(words), False)


def test_progress_follows_pips_log(install):
    log = "Collecting dvc>=3.68\n  Downloading dvc.whl\nCollecting ruamel.yaml (from latentry)\n"
    assert install.status(log, 0) == "getting package 2, ruamel.yaml"
    assert install.status(f"{log}Installing collected packages: a, b, c\n", 2) == "installed 2 of 3 packages"


@pytest.mark.parametrize(("system", "allowed"), [("darwin", False), ("linux", True)])
def test_a_torch_whose_batch_norm_is_wrong_on_apples_gpu_is_refused_on_macos_alone(system, allowed):
    wanted = [one for one in map(Requirement, PROJECT["dependencies"]) if one.name == "torch"]
    applying = [one for one in wanted if not one.marker or one.marker.evaluate({"sys_platform": system})]
    assert all("2.13.0" in one.specifier for one in applying) is allowed
