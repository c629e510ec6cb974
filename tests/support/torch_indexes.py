"""Paths and versions as PyTorch's indexes have them."""

import datetime
import json

CPU, NIGHTLY = "whl/cpu", "whl/nightly/cpu"


def day(ago):
    return datetime.datetime.now(datetime.timezone.utc).date() - datetime.timedelta(days=ago)


def dev(ago, release="2.17.0", variant="cpu"):
    return f"{release}.dev{day(ago):%Y%m%d}+{variant}"


def configure(project, url, torch="2.13.0", **keys):
    keys = {"torch": torch, "torch-index": url, **keys}
    lines = [f"{name} = {json.dumps(value)}" for name, value in keys.items()]
    project.configure("\n".join(["[toolchains.t]", *lines]))
