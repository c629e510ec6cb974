import _shared


def build(ctx):
    return lambda: _shared.EXTRA
