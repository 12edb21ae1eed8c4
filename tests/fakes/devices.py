from ortpatch.measure.devices import NullDevice


class NullAsGpu(NullDevice):
    """The toy ORT computes on the CPU, so it can be timed on the null libraries as if they were a GPU."""

    name, computes = "gpu", True
