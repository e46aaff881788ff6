from geoindex.cli.main import main

main()
