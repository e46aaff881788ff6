"""The experiments of Chappell et al. (read signatures and TSVQ), with that paper's settings, on any sheet."""

from dataclasses import replace

from experiments import build_index, get_filter_paths, parse_arguments, print_accuracy, print_rows

from geoindex import Options, Settings

PAPER = Settings(signature_k=4, depth=4, signature_reads=1_000_000, merged_only=True)
LEVELS = [Options(level=level, neighbours=1) for level in (1, 2, 3)]
NEIGHBOURS = [Options(level=2, neighbours=count) for count in range(1, 6)]


def main() -> None:
    args = parse_arguments(__doc__)
    filtered_index = build_index(args, "k4", PAPER, args.exclude)
    filters = get_filter_paths(filtered_index)
    print_rows("Figure 2: host share by label", filtered_index.sql(report="host-share"))
    for count in range(len(filters) + 1):
        index = (
            filtered_index
            if count == len(filters)
            else build_index(args, f"filters{count}", PAPER, filters[:count])
        )
        evaluation = index.evaluate("signatures", options=LEVELS)
        print_accuracy(f"Figure 3: tree level, with {count} of the genomes excluded", evaluation)
        query = "SELECT n, s_at_n, s_at_n_with_ties FROM success_at_n WHERE evaluation_id = ? ORDER BY n"
        print_rows("Figure 6: S@N at level 1", index.sql(query, [evaluation.summary[0]["evaluation_id"]]))
    for k in range(2, 7):
        index = (
            filtered_index if k == 4 else build_index(args, f"k{k}", replace(PAPER, signature_k=k), filters)
        )
        evaluation = index.evaluate("signatures", options=LEVELS + NEIGHBOURS)
        print_accuracy(f"Figures 4 and 5: level and neighbours, with {k}-mers", evaluation)
        if args.test:
            test_evaluation = index.evaluate("signatures", options=LEVELS + NEIGHBOURS, test=args.test)
            print_accuracy(f"Figure 7: test samples, with {k}-mers", test_evaluation)
        if k == 5:
            labels = index.evaluate("signatures", options=Options(level=2)).labels
            print_rows(
                "Figure 8: PPV and LR+",
                [{key: row[key] for key in ("label", "ppv", "lr_plus")} for row in labels],
            )


if __name__ == "__main__":
    main()
