"""A mount's workers: how to name them, and how to wait for them."""

from servers import wait_until


def addresses(workers):
    return ",".join(worker.address for worker in workers)


def workers_flags(workers):
    """For a mount that begins with all of them, and not without one that is slow to answer."""
    return ["--workers", addresses(workers), "--wait-workers", str(len(workers))]


def total(mount, counter):
    return sum(worker[counter] for worker in mount.workers() if worker["up"])


def await_up(mount, count):
    wait_until(lambda: sum(worker["up"] for worker in mount.workers()) == count,
               f"{count} workers to be up")


def await_total(mount, counter, value):
    wait_until(lambda: total(mount, counter) == value, f"{counter} to be {value}")


def await_fills(mount):
    """A reader or a load is answered while its block is still held, and not yet on record."""
    await_total(mount, "filling_blocks", 0)
