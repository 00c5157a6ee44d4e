"""`python -m sfv_gym` is the `sfv-gym` command."""

from sfv_gym.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
