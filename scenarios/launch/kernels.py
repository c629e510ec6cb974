"""CUDA kernels that differ only in their parameters. Each stores their sum, plus one."""

# For each kind of argument: its C type and its NumPy type.
KINDS = {
    "pointer": ("const int*", "int32"),
    "bool": ("bool", "bool"),
    "double": ("double", "float64"),
    "int": ("int", "int32"),
    "char": ("char", "int8"),
    "long long": ("long long", "int64"),
}


def source(kind: str, count: int) -> str:
    parameters = ", ".join(f"{KINDS[kind][0]} a{n}" for n in range(count))
    sums = "".join(f"    sum += {'*' * (kind == 'pointer')}a{n};\n" for n in range(count))
    return (
        "__device__ long long total;\n"
        f'extern "C" __global__ void launched({parameters}) {{\n'
        f"    long long sum = 1;\n{sums}    total = sum;\n}}\n"
    )


def values(kind: str, count: int) -> list[int]:
    return [n % (2 if kind == "bool" else 101) for n in range(1, count + 1)]
