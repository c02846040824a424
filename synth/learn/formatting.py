"""Formatting of lists and counts in messages."""

from collections.abc import Sequence


def format_list(names: Sequence[str], max_count: int = 12) -> str:
    """Join up to `max_count` names with commas, followed by "and N more" for the remainder."""
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count:,} more" if len(names) > max_count else "")


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural, as in "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
