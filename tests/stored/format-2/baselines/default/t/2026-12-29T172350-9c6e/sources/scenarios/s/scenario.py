import _shared
import lib


def build(ctx):
    ctx.metric("value", lib.VALUE + _shared.EXTRA)
    return lambda: 0.5
