"""`python -m probes`, which is the same as the `probes` command."""

from probes.cli.main import console_script

if __name__ == "__main__":
    console_script()
