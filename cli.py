"""Run heirlog from a checkout: python cli.py --help"""

from heirlog.commands import main

if __name__ == "__main__":
    main()
