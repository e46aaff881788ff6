"""Run SQL over an index's samples, k-mers and results. It never changes them."""

from argparse import ArgumentParser, Namespace

from geoindex.cli.arguments import add_format, add_index, open_index
from geoindex.runtime.table import Table
from geoindex.store import sql_files


def configure(parser: ArgumentParser) -> None:
    reports = sql_files.list_reports()
    add_index(parser, results=True)
    parser.add_argument(
        "query", nargs="?", metavar="QUERY", help='a SELECT; "SHOW TABLES" lists what there is'
    )
    parser.add_argument("--report", choices=reports, metavar="NAME", help="one of the reports below")
    add_format(parser)
    parser.epilog = "Reports:" + "".join(
        f"\n  {name:24}{description}" for name, description in reports.items()
    )


def run(args: Namespace) -> Table:
    return open_index(args).sql(args.query, report=args.report)
