"""Count correct top labels, and correct, wrong and unknown calls, beside four peers on the same folds.

The peers classify the samples-by-features matrix of the index. The first two name the label of the nearest
reference, by the Jaccard index (as Mash does) and by the cosine of the counts (as sourmash does).
"""

import argparse
from collections import Counter

import numpy as np
from harness import THREADS, print_header, print_row
from labelled_collections import COUNT_NAMES, Collection, add_collection_arguments, load_collections
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from geoindex.methods.combined.parameters import Parameters

PEER_NAMES = ("Nearest Jaccard", "Nearest cosine", "Random forest", "Logistic regression")
MAX_FEATURE_COUNT = 10_000
"""The forest and the regression get this many of the features that two or more samples have."""


def count_peer_successes(collection: Collection) -> dict[str, int]:
    counts, labels = collection.index.feature_matrix().values.astype(np.float32), collection.references.labels
    presence, unit_rows = counts.sign(), normalize(counts)
    shared = (presence @ presence.T).toarray()
    similarities = (
        shared / (shared.diagonal() + shared.diagonal()[:, None] - shared),
        (unit_rows @ unit_rows.T).toarray(),
    )
    totals = counts.sum(axis=1)
    columns = np.flatnonzero(presence.sum(axis=0) > 1)[:MAX_FEATURE_COUNT]
    fractions = counts[:, columns].toarray() / np.maximum(totals, 1)[:, None]
    logs = np.log1p(fractions * np.median(totals))
    classifiers = (
        (RandomForestClassifier(300, random_state=0, n_jobs=THREADS), fractions),
        (LogisticRegression(class_weight="balanced", max_iter=500), logs - logs.mean(axis=1, keepdims=True)),
    )
    successes = np.zeros(len(PEER_NAMES), int)
    for test in collection.folds:
        train = np.setdiff1d(np.arange(len(labels)), test)
        predictions = [labels[train][matrix[np.ix_(test, train)].argmax(axis=1)] for matrix in similarities]
        predictions += [
            model.fit(data[train], labels[train]).predict(data[test]) for model, data in classifiers
        ]
        successes += (np.array(predictions) == labels[test]).sum(axis=1)
    return dict(zip(PEER_NAMES, successes.tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_collection_arguments(parser)
    parser.add_argument("--only", choices=("peers", "geoindex"), help="leave the other columns out")
    args = parser.parse_args()
    columns = {"samples": "Samples"}
    columns |= {} if args.only == "geoindex" else {name: name for name in PEER_NAMES}
    columns |= {} if args.only == "peers" else COUNT_NAMES
    print_header("Collection", *columns.values())
    totals = Counter()
    for collection in load_collections(args):
        counts = Counter(samples=len(collection.references.labels))
        counts.update({} if args.only == "geoindex" else count_peer_successes(collection))
        counts.update({} if args.only == "peers" else collection.count_outcomes(Parameters(), THREADS))
        print_row(collection.name, *(counts[name] for name in columns))
        totals.update(counts)
    print_row("All", *(f"{totals[name]:,}" for name in columns))
    if totals["confident"]:
        accuracy = totals["confident_correct"] / totals["confident"]
        print(f"\nWeighted by the prior, {accuracy:.1%} of the answers given 0.9 or more are correct.")


if __name__ == "__main__":
    main()
