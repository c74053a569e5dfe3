"""`python -m probvc VERB`."""

from probvc.commands import main

if __name__ == "__main__":
    main()
