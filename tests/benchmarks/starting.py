"""What cutriage adds to the sanitizer's own start."""

from .measure import best_seconds


def run(bench):
    ours, raw = best_seconds([bench.cutriage, "true"], ["compute-sanitizer", "true"], rounds=21)
    figure = f"{ours / raw:.2f}x the raw sanitizer ({ours:.3f} s, {raw:.3f} s)"
    bench.show("cutriage true", figure, "at most 0.15 s more", ours - raw <= 0.15)
