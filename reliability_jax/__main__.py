"""`python -m reliability_jax` runs the command line."""

from reliability_jax.cli import main

if __name__ == "__main__":
    main()
