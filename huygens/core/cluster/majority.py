"""When some hosts are most of them, and when too many are lost."""


def is_majority(count: int, of: int, *, wins_ties: bool) -> bool:
    return count > 0 and (2 * count > of or (2 * count == of and wins_ties))


def is_mass_loss(lost: int, running: int) -> bool:
    """Too many at once for each to be at fault. In an even split neither side can tell."""
    return (lost >= 3 and 3 * lost >= running) or (lost >= 2 and 2 * lost >= running)
