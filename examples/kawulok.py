"""The experiments of Kawulok et al. (class tables and Mash), with that paper's settings, on any sheet."""

from dataclasses import replace
from itertools import product

from experiments import build_index, get_filter_paths, parse_arguments, print_accuracy, print_rows

from geoindex import Options, Settings
from geoindex.methods.kmers.options import SUMS

PAPER = Settings(k=24, exact_kmers=True, min_count=4, no_merge=True)
SKETCHES = [Options(hashes=size) for size in (1_000, 10_000, 100_000)]


def main() -> None:
    args = parse_arguments(__doc__)
    index = build_index(args, "per-sample", PAPER, args.exclude)
    filters, label_count = get_filter_paths(index), index.info()[0]["labels"]
    max_label_counts = sorted({1, 2, max(label_count // 2, 1), label_count})
    choices = product(SUMS, (0.3, 0.5, 0.7, 0.9), max_label_counts)
    grid = [
        Options(sum=kind, min_match=min_match, max_labels=max_labels)
        for kind, min_match, max_labels in choices
    ]
    per_class = build_index(args, "per-class", replace(PAPER, min_count_per="class"), filters)
    for sheet in dict.fromkeys([None, args.test]):
        protocol = "test samples" if sheet else "leave-one-out"
        for name, counted_index in (("class", per_class), ("sample", index)):
            evaluation = counted_index.evaluate("kmers", options=grid, test=sheet)
            print_accuracy(
                f"Tables 3 to 6: --min-match, --max-labels and --sum, counted per {name}, {protocol}",
                evaluation,
            )
        print_accuracy(
            f"Tables 8 and 11: Mash, {protocol}", index.evaluate("sketch", options=SKETCHES, test=sheet)
        )
    confusion = index.evaluate("kmers").confusion
    print_rows("Table 7: confusion", [{key: row[key] for key in confusion.columns[1:]} for row in confusion])
    variants = {"every k-mer kept": (replace(PAPER, min_count=1), filters)} | (
        {"host kept": (PAPER, [])} if filters else {}
    )
    for name, (settings, exclude) in variants.items():
        other = build_index(args, name.replace(" ", "-"), settings, exclude)
        print_accuracy(f"Without a filter: {name}", other.evaluate("kmers"))
    if args.test:
        groups = index.compare(args.test, by="cometa", normalise=True).groups
        print_rows(
            "Tables 15 to 17: groups",
            [{"call": group.call, "samples": ", ".join(group.samples)} for group in groups],
        )


if __name__ == "__main__":
    main()
