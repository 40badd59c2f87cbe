from condrift._engines.protocol import Kernels

def get_kernels(instructions: str) -> Kernels: ...
def get_allocation_count() -> int: ...  # for tests only
