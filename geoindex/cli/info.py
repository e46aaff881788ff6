"""Describe an index, and check its files."""

from argparse import ArgumentParser, Namespace

from geoindex.cli.arguments import add_format, add_index, add_resources, open_index
from geoindex.cli.output import format_value, print_rows
from geoindex.report.formatting import CLEANING_STEPS
from geoindex.runtime.formatting import escape_control_characters, format_count, format_truncated_list
from geoindex.runtime.table import Row, Table

_MAX_LISTED_SUSPECTS = 20
_MAX_LISTED_GROUPS = 10


def configure(parser: ArgumentParser) -> None:
    add_index(parser)
    parser.add_argument("--verify", action="store_true", help="check every file against its checksum")
    add_format(parser)
    add_resources(parser)


def run(args: Namespace) -> Table:
    return open_index(args).info(args.verify)


def _format_fragment_counts(info: Row) -> list[str]:
    if not info["fragments"]:
        return []
    counts = {
        "merged": info["merged"],
        **{f"excluded as {genome}": count for genome, count in info["excluded_by"].items()},
        "dropped as unusable": info["dropped"],
        "kept": info["kept"],
        **{f"cleaning: {CLEANING_STEPS[step]}": count for step, count in info["cleaning"].items() if count},
    }
    lines = [f"{count:>15,}  {step} ({count / info['fragments']:.1%})" for step, count in counts.items()]
    return [f"{info['fragments']:>15,}  fragments", *lines]


def _format_groups(description: str, groups: list[list[str]], column: str) -> list[str]:
    if not groups:
        return []
    sample_count = sum(map(len, groups))
    lines = [
        f"{description}, held out together: {format_count(len(groups), 'group')}, {sample_count:,} samples."
    ]
    lines += [f"  {format_truncated_list(group)}" for group in groups[:_MAX_LISTED_GROUPS]]
    if len(groups) > _MAX_LISTED_GROUPS:
        lines.append(f"  ... The column {column} of the SQL table samples has them all.")
    return lines


def _format_problems(info: Row) -> list[str]:
    lines = [
        "{sample} ({label}) may be {suspicion}: it looks like {resembles}.".format_map(suspect)
        for suspect in info["suspects"][:_MAX_LISTED_SUSPECTS]
    ]
    if remaining_count := len(info["suspects"][_MAX_LISTED_SUSPECTS:]):
        lines.append(f"`sql --report suspects` lists {remaining_count:,} more.")
    if info["salvaged"]:
        lines.append(f"Salvaged from damaged files: {format_count(info['salvaged'], 'sample')}.")
    if info["calibrated"] is False:
        lines.append(
            "There are too few references to calibrate: the combined method will rank, but make no call."
        )
    return lines


def show(table: Table, args: Namespace) -> None:
    if args.format != "table":
        print_rows(table, args.format)
        return
    (info,) = table
    sizes = [format_count(info[f"{noun}s"], noun) for noun in ("sample", "label", "control")]
    lines = [
        f"{args.index}: {', '.join(sizes)}",
        *([f"{info['features']:>15,}  features"] if info["features"] else []),
        *_format_fragment_counts(info),
        *_format_groups("Duplicates or parts of one library", info["library_groups"], "library_group"),
        *_format_groups("Replicates and other related references", info["related_groups"], "related_group"),
        *info["protocol_notes"],
        *_format_problems(info),
    ]
    if "verify" in args:  # the command `info`; the commands that build have given these warnings already
        lines += info["protocol_warnings"]
        lines.append(
            f"Build {info['build_id']}, made {info['built']:%Y-%m-%d %H:%M} UTC, format {info['format']}"
        )
        choices = {name: info[name] or None for name in ("filters", "label_column", "group_by", "hierarchy")}
        if settings := format_value(choices if info["kind"] == "table" else info["settings"] | choices):
            lines.append(f"Settings: {settings}")
    if "files_verified" in info:
        lines.append(f"All {info['files_verified']:,} files are valid.")
    print(escape_control_characters("\n".join(lines)))
