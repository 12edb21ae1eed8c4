"""Most tests start from an empty cache, and would each compile the same few small libraries."""

from ortpatch.support import resources

_MADE = {}


def once(key, path, make):
    """Calls `make` to write `path`, unless an earlier test made a library from the same `key`."""
    if key in _MADE:
        path.unlink(missing_ok=True)
        path.write_bytes(_MADE[key])
        path.chmod(0o755)
    else:
        make()
        _MADE[key] = path.read_bytes()


def remembering(compile_library):
    """Wraps `compilers._compile`."""

    def wrapped(compiler, env, output, source, flags, version=""):
        includes = resources.native_includes(source)
        key = (*compiler, *env.items(), output.name, source, *includes.items(), *flags, version)
        once(key, output, lambda: compile_library(compiler, env, output, source, flags, version))

    return wrapped
