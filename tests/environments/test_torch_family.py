"""Which packages come from torch's index, and how they move with torch."""

import platform

import pytest

from benchenv.environments.locks import lock_files
from benchenv.environments.locks.targets import Target
from support.torch_indexes import CPU, NIGHTLY, configure, day, dev


def locked(project, *arguments, name="t", **settings):
    project.benchenv("lock", *arguments, **settings)
    return lock_files.read_lock(project.lock_of(name)).versions


@pytest.mark.parametrize("requires", [[], ["triton"], ["triton==3.7.0"]])
def test_only_the_newest_of_many_nightlies_is_downloaded(project, index, requires):
    for ago in range(20):
        index.publish("torch", dev(ago), NIGHTLY, requires=[f"triton==3.8.0+git{ago}"])
        index.publish("triton", f"3.8.0+git{ago}", NIGHTLY)
    index.publish("triton", "3.7.0")
    configure(project, index.url(NIGHTLY), "nightly", requires=requires)
    assert locked(project) == {"torch": dev(0), "triton": "3.8.0+git0"}
    assert len({path for path in index.requests if "/torch-" in path}) == 1


def test_the_family_is_what_the_torch_index_has_its_own_builds_of(project, index):
    needs = ["helper==7.0", "rebuilt==1.0", "copied==1.0", "old"]
    index.publish("torch", "2.13.0+cpu", CPU, requires=needs)
    for name, own, public in [
        ("codec", "0.5+cpu", "0.6"),
        ("indirect", "0.5+cpu", "0.6"),
        ("helper", "7.0", "0.0.1"),
        ("copied", "1.0", "1.0"),
        ("old", "0.1", "2.0"),
    ]:
        index.publish(name, own, CPU)
        index.publish(name, public)
    index.publish("rebuilt", "1.0", CPU, code="OWNER = 'torch'")
    index.publish("rebuilt", "1.0")
    index.publish("only-there", "1.0+cpu", CPU)
    index.publish("app", "1.0", requires=["indirect", "only-there"])
    configure(project, index.url(CPU), requires=["app", "codec"])
    versions = project.installed()
    assert [versions[name] for name in ("codec", "indirect", "old")] == [
        "0.5+cpu",
        "0.5+cpu",
        "2.0",
    ]
    family = lock_files.read_lock(project.lock_of()).family
    assert family == {"torch", "codec", "indirect", "helper", "rebuilt", "only-there"}


def test_packages_that_are_pinned_for_one_torch_move_with_it(project, index):
    for torch, own in [("2.13.0", "1.0"), ("2.14.0", "2.0")]:
        index.publish("torch", torch)
        for name in ("torchvision", "formers"):
            index.publish(name, own, requires=[f"torch=={torch}"])
        index.publish("apple", own)
    configure(project, "pypi", requires=["torchvision==1.0", "formers==1.0", "apple==1.0"])
    assert locked(project)["formers"] == "1.0"
    expected = {"torch": "2.14.0", "torchvision": "2.0", "formers": "2.0", "apple": "1.0"}
    assert locked(project, "latest", name="latest") == expected


def test_a_pinned_companion_takes_its_nightly_and_the_baseline_would_keep_it(project, index):
    index.publish("torch", dev(0), NIGHTLY)
    index.publish("codec", dev(0, "0.7"), NIGHTLY)
    index.publish("codec", "0.6")
    configure(project, index.url(NIGHTLY), "nightly", requires=["codec==0.6"])
    assert project.installed() == {"codec": dev(0, "0.7"), "torch": dev(0)}
    assert len(list(project.root.glob(".benchenv/wheels/t/*.whl"))) == 2
    project.lock_of().unlink()
    configure(project, index.url(NIGHTLY), f"nightly:{day(0)}", requires=["codec"])
    assert locked(project) == {"codec": dev(0, "0.7"), "torch": dev(0)}


def test_what_holds_the_newest_torch_back_is_named_and_the_run_fails(project, index):
    for version in ("2.13.0", "2.14.0"):
        index.publish("torch", version)
    index.publish("brake", "0.1")
    index.publish("brake", "1.0", requires=["torch<2.14"])
    configure(project, "pypi", "latest", requires=["brake"])
    said = project.benchenv("provision", expect=4).output
    assert "the newest torch is 2.14.0, but t is held back at 2.13.0" in said
    assert "brake" in said


@pytest.mark.parametrize(("late", "code"), [(1, 0), (9, 4)])
def test_a_companions_nightly_may_be_a_little_late(project, index, late, code):
    for ago in (0, late):
        index.publish("torch", dev(ago), NIGHTLY)
    needs = [f"torch=={dev(late).partition('+')[0]}"]
    index.publish("torchvision", dev(late, "0.32.0"), NIGHTLY, requires=needs)
    configure(project, index.url(NIGHTLY), "nightly", requires=["torchvision"])
    said = project.benchenv("lock", expect=code).output
    assert "torchvision" in said
    assert ("is held back" if code else f"has the nightly of {day(late)}") in said


@pytest.mark.parametrize("way", ["url", "netrc", "named index", "unnamed index"])
def test_a_torch_index_may_need_a_login(project, index, way):
    index.publish("torch", dev(1), NIGHTLY)
    url = index.url(NIGHTLY)
    index.login = "me:hunter2"
    configure(project, index.url(NIGHTLY) if way == "url" else url, f"nightly:{day(1)}")
    if way != "url":
        assert "answers 401" in project.benchenv("lock", expect=4).output
    if way == "netrc":
        netrc = project.write("../netrc", "machine 127.0.0.1 login me password hunter2")
        project.variables["NETRC"] = str(netrc)
    elif way != "url":
        name = "MY_MIRROR" if way == "named index" else "BENCHENV_TORCH"
        project.variables[f"UV_INDEX_{name}_USERNAME"] = "me"
        project.variables[f"UV_INDEX_{name}_PASSWORD"] = "hunter2"
    if way == "named index":
        project.write(
            "uv.toml", f'index = [{{name = "my-mirror", url = "{url}/", explicit = true}}]'
        )
    assert "hunter2" not in project.benchenv("provision").output
    assert list(project.root.glob(".benchenv/envs/t/lib/*/*/torch"))


def test_aarch64_wheels_need_not_name_their_variant(project, index):
    tag = "py3-none-manylinux_2_17_aarch64"
    index.publish("torch", "2.5.1", CPU, tag=tag)
    index.publish("torchvision", "0.20.1", CPU, tag=tag)
    configure(project, index.url(CPU), "2.5.1", requires=["torchvision"])
    settings = project.root / "benchenv.toml"
    settings.write_text('platforms = "linux-aarch64"\n' + settings.read_text())
    assert locked(project) == {"torch": "2.5.1", "torchvision": "0.20.1"}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_wheels_are_chosen_for_this_machines_glibc(project, index):
    minor = min(int(platform.libc_ver()[1].split(".")[1]), 40)
    for version, needed in [("1.0", 17), ("2.0", minor), ("3.0", 99)]:
        index.publish("apple", version, tag=f"py3-none-manylinux_2_{needed}_{platform.machine()}")
    project.configure('toolchains.t.requires = "apple"')
    assert locked(project) == {"apple": "2.0"}
    text = project.lock_of().read_text()
    assert f'"glibc": "{platform.libc_ver()[1]}"' in text
    newer = text.replace(platform.libc_ver()[1], "2.99").replace("apple==2.0", "apple==3.0")
    project.lock_of().write_text(newer)
    assert "the lock was made with glibc 2.99" in project.benchenv("provision", expect=4).output


@pytest.mark.fast
@pytest.mark.parametrize(("glibc", "expected"), [("2.30", 28), ("2.35", 35), ("2.57", 40)])
def test_uv_is_given_a_glibc_that_it_knows(monkeypatch, glibc, expected):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    assert Target("linux-x86_64", "3.11").uv_platform == f"x86_64-manylinux_2_{expected}"
    assert Target("linux-aarch64", "3.11").uv_platform == "aarch64-manylinux_2_28"
