"""A comparison with every kind of row, and with names and logs that could be taken for markup."""

import json

from support.packages import make_wheel
from support.projects import claiming

HOSTILE = '=1+1</script><img src=x onerror=alert(1)>|**b**`,"&amp;\r\x1b[31m::error::@all'
LOG = "<script>alert(2)</script> ``` ]]> \x00\x1b[2J\n::error::forged"


def mixed_run(project, **settings):
    for version in ("1.0", "2.0"):
        make_wheel(project.root / "wheels", "lib", version)
    project.configure("""
        toolchains.old = {requires = "lib==1.0", find-links = "wheels", env.COST = "0.01"}
        toolchains.new = {requires = "lib==2.0", find-links = "wheels", env.COST = "0.02"}
    """)
    project.variables["PIP_NO_INDEX"] = "1"
    project.scenario("slows", None, claiming('float(os.environ["COST"])'))
    project.scenario("steady", None, claiming(0.5) + f"params.text = [{json.dumps(HOSTILE)}]")
    project.scenario("skips", None, 'command = ["sh", "-c", "exit 77"]')
    project.scenario(
        "breaks",
        f"""
        import lib
        def build(ctx):
            if lib.__version__ == "2.0":
                print({LOG!r})
                raise ValueError({HOSTILE!r})
            return int
        """,
    )
    return project.run("-t", "old", "-t", "new", flags=("--time", "0.01"), expect=1, **settings)
